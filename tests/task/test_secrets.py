import msgspec
import pytest

from skytui.model.task import Task
from skytui.task.dump import to_yaml
from skytui.task.secrets import is_secret_name, redact, secret_values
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
    values = ["hf_abcdef", "postgres://me:db-pass@db/x", "docker-pass", "docker-pass-2", "git-pass"]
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
