import pytest

from skytui.model.task import GitWorkdir, Task
from skytui.task.overrides import Overrides
from tests.support.task_files import EVERYTHING, load, problems, refusal, resources, task

FLAGS = {
    "infra": "aws/us-east-1",
    "gpus": "L4:2",
    "cpus": "8+",
    "memory": "64",
    "instance_type": "g6.xlarge",
    "use_spot": True,
    "image_id": "docker:ubuntu",
    "disk_size": "2TB",
    "disk_tier": "low",
    "network_tier": "best",
    "local_disk": "ssd:500",
    "priority": "7",
    "job_recovery": "FAILOVER",
}


def test_flags_mean_what_the_same_keys_do():
    written = ", ".join(f"{key}: {value}" for key, value in FLAGS.items())
    expected = task(f"name: b\nnum_nodes: 3\nworkdir: src\nresources: {{{written}, ports: [80, 81]}}")
    flags = FLAGS | {"name": "b", "num_nodes": "3", "workdir": "src", "ports": ("80", "81")}
    original = "name: a\nworkdir: {url: x}\nresources: {infra: gcp/r/z, accelerators: {T4, V100}, ports: 22}"
    assert task(original, **flags) == expected


def test_no_flags_and_empty_fields_change_nothing():
    assert task(EVERYTHING, gpus="", name="", env_file="") == task(EVERYTHING)


def test_none_clears_a_field():
    cleared = FLAGS.keys() - {"use_spot", "job_recovery"} | {"ports"}
    written = ", ".join(f"{key}: {value}" for key, value in FLAGS.items() if key != "job_recovery")
    assert task(f"resources: {{{written}, ports: 22}}", use_spot=False, **dict.fromkeys(cleared, "None")) == Task()


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({"infra": "aws"}, ("aws", None, None)),
        ({"cloud": "aws"}, ("aws", "r", "z")),
        ({"cloud": "gcp"}, ("gcp", None, None)),
        ({"region": "other"}, ("aws", "other", None)),
        ({"zone": "none"}, ("aws", "r", None)),
        ({"cloud": "gcp", "region": "g"}, ("gcp", "g", None)),
    ],
)
def test_moving_a_task(flags, expected):
    found = resources("infra: aws/r/z", **flags)
    assert (found.cloud, found.region, found.zone) == expected


def test_git_flags():
    assert task("workdir: .", git_url="u", git_ref="r").workdir == GitWorkdir(url="u", ref="r")
    assert task("workdir: {url: u, ref: r}", git_ref="s").workdir == GitWorkdir(url="u", ref="s")
    assert task("workdir: {url: u, ref: r}", git_url="v").workdir == GitWorkdir(url="v", ref="r")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({"gpus": "H100:x"}, "--gpus: 'H100:x' has no valid count"),
        ({"num_nodes": "0"}, "--num-nodes: '0' is too small"),
        ({"name": "a b"}, "--name: 'a b' is not a task's name"),
        ({"infra": "aws", "zone": "z"}, "--zone: 'zone' cannot go with 'infra'"),
        ({"infra": "local/x"}, "--infra: 'local' has no regions"),
        ({"git_ref": "main"}, "--git-ref: The task's workdir is not a git repository"),
        ({"git_url": "u", "workdir": "."}, "--git-url: It cannot go with --workdir"),
        ({"env": ("my-name=1",)}, "--env: 'my-name' does not name a variable"),
        ({"env": ("NEVER_EXPORTED",)}, "--env: 'NEVER_EXPORTED' is not set in your environment"),
        ({"env": ("A=\udcff",)}, "--env: 'A' is not valid UTF-8"),
        ({"env_file": "absent.env"}, "absent.env: No such file"),
    ],
)
def test_a_flags_mistake_has_the_flag_as_its_source(flags, expected):
    assert refusal("run: x", **flags).startswith(expected)


def test_to_flags_leaves_secret_values_out():
    overrides = Overrides(
        git_url="https://me:swordfish@example.invalid/a.git",
        num_nodes=2,
        use_spot=False,
        env=("LR=0.1", "HF_TOKEN=swordfish"),
        secret=("PIN=swordfish",),
        secret_file=".env",
    )
    assert " ".join(overrides.to_flags()) == (
        "--git-url https://me:***@example.invalid/a.git --num-nodes 2 --no-use-spot"
        " --env LR=0.1 --env HF_TOKEN --secret PIN --secret-file .env"
    )


@pytest.mark.parametrize(
    ("written", "value"),
    [
        *((text, text) for text in ("3.10", "010", "no", "on", "1e-4", "0x1F", "1_000", "1:30", "2024-01-01", "None")),
        ("true", "True"),
        ("false", "False"),
        ("'true'", "true"),
        ("''", ""),
        ("'null'", "null"),
        ("!!str null", "null"),
        ("null", None),
        ("[1, a]", "[1, 'a']"),
    ],
)
def test_values_keep_their_text(written, value):
    assert task(f"envs:\n  A: {written}").envs == task(f"secrets:\n  A: {written}").secrets == {"A": value}


@pytest.mark.parametrize("value", ["-o A=1 -o B=2", " a\r\n\tb ", "", "true", "null", "$HOME 'x' \"y\" \\ é #"])
def test_a_flags_value_arrives_byte_for_byte(value):
    assert task("run: x", env=(f"OPTS={value}",)).envs == {"OPTS": value}


def test_an_empty_variable_is_missing_until_a_flag_fills_it(monkeypatch):
    text = "envs: {HF_TOKEN: }\nsecrets:\n  PIN:\n"
    monkeypatch.setenv("HF_TOKEN", "from-the-caller")
    variable, secret = load(text).missing
    assert (variable.name, variable.secret, secret.name, secret.secret) == ("HF_TOKEN", False, "PIN", True)
    assert str(variable).startswith("task.yaml:1:8: The variable HF_TOKEN has no value. Pass --env HF_TOKEN=VALUE")
    assert "--secret PIN" in str(secret)
    filled = load(text, env=("HF_TOKEN",), secret=("PIN=",))
    assert (filled.missing, filled.tasks[0].envs) == ((), {"HF_TOKEN": "from-the-caller"})


@pytest.mark.parametrize(
    ("text", "flag"),
    [("envs: {A: }", "secret"), ("secrets: {A: }", "env"), ("envs: {A: }\nsecrets: {A: }", "secret")],
)
def test_either_flag_fills_a_variable_and_a_secret_stays_one(text, flag):
    assert task(text, **{flag: ("A=1",)}) == Task(secrets={"A": "1"})


def test_overrides_apply_before_substitution(monkeypatch):
    monkeypatch.setenv("CALLERS", "no")
    text = """
        envs: {BUCKET: old, B: $BUCKET}
        workdir: ${BUCKET}s/$BUCKETS/$CALLERS/${BUCKET:-d}/$B
        file_mounts: {/$BUCKET: {name: $BUCKET}}
        run: echo $BUCKET
    """
    found = task(text, env=("BUCKET=x",))
    assert found.workdir == "xs/$BUCKETS/$CALLERS/${BUCKET:-d}/$BUCKET"
    assert (found.buckets["/x"].name, found.run) == ("x", "echo $BUCKET")
    assert task(text, workdir="$BUCKET").workdir == "old"


def test_a_field_that_waits_for_a_variable_is_not_judged_yet():
    text = "envs: {STORE: , URI: }\nfile_mounts: {/a: {name: b, store: $STORE}, /b: {source: $URI}}"
    assert len(load(text).missing) == 2
    assert task(text, env=("STORE=r2", "URI=s3://b")).buckets["/a"].store == "r2"
    assert len(problems(text, env=("STORE=floppy", "URI=local"))) == 2
