import msgspec
import pytest

from skytui.model.task import Task
from skytui.task.dump import to_yaml
from skytui.task.load import load_text
from skytui.task.overrides import Overrides
from skytui.task.secrets import hide_secrets, is_secret_name, masked_values, redact, secret_values
from skytui.task.summary import summarise
from tests.support.task_files import EVERYTHING, problems, task


@pytest.mark.parametrize(
    "name",
    [
        *("HF_TOKEN", "hf_token", "WANDB_API_KEY", "AWS_SECRET_ACCESS_KEY", "AWS_ACCESS_KEY_ID", "PGPASSWORD"),
        *("SKYPILOT_DOCKER_PASSWORD", "GITHUB_PAT", "OPENAI_APIKEY", "HF_TOKEN_WRITE", "DB_PASS", "SLACK_WEBHOOK_URL"),
    ],
)
def test_names_of_secrets(name):
    assert is_secret_name(name)


@pytest.mark.parametrize(
    "name",
    ["MAX_TOKENS", "TOKENIZERS_PARALLELISM", "PAD_TOKEN", "HF_TOKEN_PATH", "SECRET_NAME", "MONKEY", "PATH", "PWD"],
)
def test_other_names(name):
    assert not is_secret_name(name)


def test_a_token_that_its_service_marks_is_a_secret_under_any_name():
    tokens = {"HF": "hf_" + "dUmmy" * 7, "GH": "ghp_" + "Dummy1" * 6, "OPENAI": "sk-proj-" + "Dummy1" * 8}
    plain = {"MODEL": "hf_Llama-3-8B-Instruct-finetuned-v2", "RUN": "sk-learn-Baseline-2026", "DIR": "hf_" + "a1" * 20}
    launched = Task(envs=tokens | plain)
    assert set(secret_values(launched)) == set(tokens.values())
    assert not any(token in to_yaml(redact(launched)) for token in tokens.values())


def test_redaction_leaves_no_value_anywhere():
    original = task("""
        workdir: {url: "https://me:git-pass@example.invalid/a.git"}
        envs:
          HF_TOKEN: hf_abcdef
          DATABASE_URL: postgres://me:db-pass@db/x
          HEADER: Bearer hf_abcdef
          WANDB_API_KEY: ""
          EPOCHS: 3
          SKYPILOT_DOCKER_USERNAME: me
          SKYPILOT_DOCKER_SERVER: registry
        secrets: {SKYPILOT_DOCKER_PASSWORD: docker-pass, LONGER: docker-pass-2}
        file_mounts: {/docker-pass-2: $HF_TOKEN}
        config: {docker: {run_options: [-e X=docker-pass]}}
        run: login docker-pass
    """)
    values = ["hf_abcdef", "postgres://me:db-pass@db/x", "docker-pass", "docker-pass-2", "db-pass", "git-pass"]
    assert secret_values(original) == sorted(values, key=len, reverse=True)
    redacted = redact(original)
    stored = msgspec.json.encode(redacted).decode()
    assert "-pass" not in stored
    assert "hf_abcdef" not in stored
    assert [name for name, value in redacted.envs.items() if value is None] == ["HF_TOKEN", "DATABASE_URL", "HEADER"]
    assert (redacted.run, redacted.file_mounts) == ("login ${SKYPILOT_DOCKER_PASSWORD}", {"/${LONGER}": "${HF_TOKEN}"})
    assert redact(redacted) == redacted


def test_a_stored_task_is_whole_again_once_its_secret_is_given():
    original = task(EVERYTHING)
    assert redact(original).service.readiness_probe.headers == {"Authorization": "Bearer ${API_TOKEN}"}
    assert task(to_yaml(redact(original)), secret=("API_TOKEN=swordfish",)) == original


def test_secrets_that_are_ordinary_words_leave_the_record_valid():
    text = "secrets: {A: jobs, B: local, C: '1'}\nresources: {infra: local, autostop: {wait_for: jobs}}\nrun: sleep 1"
    original = task(text)
    stored = msgspec.json.decode(msgspec.json.encode(redact(original)), type=Task)
    assert stored == msgspec.structs.replace(original, secrets=dict.fromkeys("ABC"))


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ("secrets:\n  A: 'swordfish", {}),
        ("secrets:\n  A: swordfish: x", {}),
        ("secrets:\n  A: *swordfish", {}),
        ("secrets:\n  A: !swordfish x", {}),
        ("secrets:\n  A:swordfish", {}),
        ("secrets: {A=swordfish}", {}),
        ("secrets: {A swordfish}", {}),
        ("secrets:\n  - A=swordfish", {}),
        ("secrets:\n  A: swordfish\n  A: swordfish", {}),
        ("secrets: {A: swordfish}\nfile_mounts: {/$A: {name: b, store: $A}}", {}),
        ("secrets: {A: swo}\nfile_mounts: {/a: {name: b, store: $A}}", {}),
        ("envs: {HF_TOKEN: swordfish}\nname: a swordfish", {}),
        ("name: a swordfish", {"secret": ("A=swordfish",)}),
        ("run: x", {"secret": ("swordfish",)}),
        ("run: x", {"secret": ("swordfish/1==",)}),
        ("run: x", {"secret": ("A:swordfish",)}),
        ("run: x", {"env": ("HF_TOKEN swordfish",)}),
        ("run: x", {"env": ("HF_TOKEN:swordfish==",)}),
        ("workdir: https://me:swordfish@example.invalid/a.git", {}),
    ],
)
def test_errors_never_print_a_secret(text, flags):
    assert not any("swo" in str(each) for each in problems(text, **flags))


def test_settings_among_the_secrets_are_not_masked_and_tokens_among_the_variables_are():
    settings = {"DEBUG": "1", "STEPS": "100000", "LR": "0.001", "DECAY": "1e-4", "AMP": "True", "EMPTY": ""}
    secrets = {"DB_PASSWORD": "483920", "ACCOUNT": "123456789012", "ANY": "hunter2"}
    plain = {"METRIC_KEY": "accuracy", "AUTH": "basic", "PASS": "2", "MODEL": "Llama-3-8B-Instruct"}
    tokens = {"HF_TOKEN": "hf_abc", "WANDB_KEY": "3f9a1c77e0"}
    masked = secret_values(Task(envs=plain | tokens, secrets=settings | secrets))
    assert sorted(masked) == sorted([*secrets.values(), *tokens.values()])


CONFIG = """
config:
  docker: {run_options: ["-e HF_TOKEN=swordfish1", "--env=DB_PASSWORD='swordfish two'", "-e API_KEY=$FROM_NODE"]}
  kubernetes:
    pod_config:
      spec:
        tolerations: [{key: nvidia.com/gpu, value: present}]
        volumes: [{name: certs, secret: {secretName: tls-certs}}]
        containers:
          - env:
              - name: HF_TOKEN
                value: swordfish3
              - {name: PIP_INDEX_URL, value: "https://me:swordfish4@example.invalid/simple"}
              - {name: WANDB_API_KEY, valueFrom: {secretKeyRef: {name: wandb-login, key: api-key}}}
"""


def test_a_token_in_the_config_block_is_neither_stored_nor_shown_and_is_asked_for_again():
    original = task(CONFIG)
    stored = redact(original)
    assert "swordfish" not in to_yaml(stored) + hide_secrets(CONFIG)
    assert redact(stored) == stored
    given = {
        "HF_TOKEN": "swordfish1",
        "DB_PASSWORD": "swordfish two",
        "HF_TOKEN_3": "swordfish3",
        "PASSWORD": "swordfish4",
    }
    assert stored.secrets == {f"CONFIG_{name}": None for name in given}
    assert sorted(secret_values(original)) == sorted(given.values())
    again = task(to_yaml(stored), secret=tuple(f"CONFIG_{name}={value}" for name, value in given.items()))
    assert again.config == original.config
    assert redact(again) == stored


def test_a_summary_shows_only_the_secret_looking_values_that_the_file_holds(tmp_path):
    (tmp_path / "env").write_text("WANDB_API_KEY=swordfish2\n")
    flags = Overrides(env=("HF_TOKEN=swordfish1", "EPOCHS=1000"), env_file=str(tmp_path / "env"), secret=("N=1000",))
    text = "envs: {HF_TOKEN: x, OWN_TOKEN: written}\nfile_mounts: {/$HF_TOKEN: a}\nrun: train 10000"
    loaded = load_text(text, "task", flags)
    summary = summarise(loaded.tasks[0], loaded.from_flags)
    assert summary["envs"] == {"HF_TOKEN": "***", "OWN_TOKEN": "written", "EPOCHS": "1000", "WANDB_API_KEY": "***"}
    assert (summary["file_mount_targets"], summary["run"]) == (["/${HF_TOKEN}"], "train 10000")


def test_a_token_that_is_only_written_in_a_script_is_masked_and_ordinary_values_are_not():
    setup = "export HF_TOKEN='hf_abcDEFghiJKLmnoPQRst'; git clone https://me:ghp_0123456789abcdefghij@example.invalid/a"
    run = "PASS=first KEY=/data/keys/2024/train.json TOKEN=$(cat t) x --api-key sk-0123456789abcdefgh --n 10"
    found = masked_values(Task(setup=setup, run=run))
    assert set(found) == {"hf_abcDEFghiJKLmnoPQRst", "ghp_0123456789abcdefghij", "sk-0123456789abcdefgh"}
