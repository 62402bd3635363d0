import os
import subprocess
import sys

import pytest

from skytui.model.errors import InvalidFile
from skytui.model.task import Task
from skytui.task.load import load_entrypoint
from skytui.task.overrides import Overrides


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "jobs").mkdir()
    for name in ("task.yaml", "my task.yaml", "jobs/train.yml", "Skyfile", "UPPER.YAML", "env.yaml"):
        (tmp_path / name).write_text("run: from-a-file\n")
    (tmp_path / "task.json").write_text('{"run": "from-a-file"}')
    (tmp_path / "script").write_text("#!/bin/sh\nrun: x\n")
    (tmp_path / "hostname").write_text("just some notes\n")


@pytest.mark.parametrize("word", ["task.yaml", "my task.yaml", "jobs/train.yml", "Skyfile", "UPPER.YAML", "task.json"])
def test_files(tmp_path, word):
    loaded = load_entrypoint([word])
    assert (loaded.tasks[0].run, loaded.path) == ("from-a-file", str(tmp_path / word))


@pytest.mark.parametrize(
    "words",
    [
        ["nvidia-smi"],
        ["hostname"],
        ["env"],
        ["jobs"],
        ["./script"],
        ["./convert.yaml.sh"],
        ["cat task.yaml"],
        ["cat", "task.yaml"],
        ["python train.py --config jobs/train.yml"],
        ["CONFIG=a.yaml", "./run"],
        ["B=2", "python", "train.py", "task.yaml"],
        ["B=2 cat task.yaml"],
        ["B='a task.yaml' ./run"],
        ["B=2; echo $B"],
        ["only-on-the-node", "task.yaml"],
        ["env>out.yaml"],
        ["echo a: b\necho c.yaml"],
        ["x" * 300_000],
    ],
    ids=lambda words: words[0][:30],
)
def test_commands(words):
    loaded = load_entrypoint(words)
    assert (loaded.tasks, loaded.path) == ((Task(run=" ".join(words)),), None)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["B=hunter2", "task.yaml"], "belongs to no flag"),
        (["B=hunter2 and more", "C=3", "jobs/absent.yml"], "belongs to no flag"),
        (["B=hunter2 task.yaml"], "belongs to no flag"),
        (["WANDB_API_KEY", "task.yaml"], "belongs to no flag"),
        (["9000-9010", "Skyfile"], "belongs to no flag"),
        (["B=hunter2"], "runs nothing"),
        (["recipes:train"], "Recipes are kept by"),
        (["https://example.com/raw/task"], "must be on this machine"),
    ],
)
def test_what_no_shell_could_run_is_refused(words, message):
    with pytest.raises(InvalidFile, match=message) as refusal:
        load_entrypoint(words)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("word", "meant"),
    [
        ("tsak.yaml", "task.yaml"),
        ("task.yml", "task.yaml"),
        ("task.ymal", "task.yaml"),
        ("task.yam", "task.yaml"),
        ("Task.yaml", "task.yaml"),
        ("jobs/train", "jobs/train.yml"),
        ("job/train.yml", "jobs/train.yml"),
        ("my tsak.yaml", "my task.yaml"),
    ],
)
def test_a_mistyped_file_is_never_a_command(word, meant):
    if os.path.exists(word):
        pytest.skip("this file system ignores case")
    with pytest.raises(InvalidFile, match=f"{word}: No such file. Did you mean '{meant}'"):
        load_entrypoint([word])


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["task.yaml", "--epochs"], "takes no arguments"),
        (["other.json"], "No such file"),
        (["https://example.invalid/task.yaml"], "Download it"),
    ],
)
def test_other_refusals(words, expected):
    with pytest.raises(InvalidFile, match=expected):
        load_entrypoint(words)


@pytest.mark.parametrize("name", ["task.yaml", "Skyfile"])
def test_a_file_with_a_missing_colon_is_never_a_command(tmp_path, name):
    (tmp_path / name).write_text("name: a\nrun echo\nsetup: b\n")
    with pytest.raises(InvalidFile, match=f"{name}:2:1: "):
        load_entrypoint([name])


def test_a_pipe():
    reading, writing = os.pipe()
    os.write(writing, b"run: piped")
    os.close(writing)
    loaded = load_entrypoint([f"/dev/fd/{reading}"])
    os.close(reading)
    assert (loaded.tasks[0].run, loaded.path) == ("piped", None)


def test_flags_alone_are_a_task():
    assert load_entrypoint([], Overrides(num_nodes="2")).tasks == (Task(num_nodes=2),)


def test_a_command_with_flags_loads_no_yaml():
    script = (
        "import sys; from skytui.task.load import load_entrypoint, Overrides\n"
        "load_entrypoint(['echo hi'], Overrides(gpus='L4', env=('A=1',), infra='local'))\n"
        "print({'yaml', 'difflib', 'skytui.config'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "set()\n"
