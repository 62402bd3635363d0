import os

import pytest

from skytui.home import Home
from tui import task_files


def test_task_files_are_found_however_saved_and_other_yaml_is_not(tmp_path):
    files = {
        "deep/er/a.yml": b"resources:\r\n  cpus: 2\r\n",
        "wide.YAML": "run: ls\n".encode("utf-16"),
        "marked.yaml": "run: ls\n".encode("utf-8-sig"),
        "kustomization.yaml": b"resources:\n  - pod.yaml\n",
        "workflow.yaml": b"steps:\n  - run: ls\n",
        ".venv/a.yaml": b"run: ls\n",
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    os.mkfifo(tmp_path / "pipe.yaml")
    (tmp_path / "loop").symlink_to(tmp_path)
    found = [task_files.short_name(path, str(tmp_path)) for path in task_files.found_under(str(tmp_path))]
    assert found == ["marked.yaml", "wide.YAML", "deep/er/a.yml"]


@pytest.mark.parametrize(
    "text",
    [
        "envs:\n  HF_TOKEN: hunter22  # mine\nrun: login hunter22\n",
        "secrets:\n  # a comment\n\n  ANY: 'hunter22'\nrun: [",
        "secrets: {ANY: hunter22}\n",
        "secrets:\n  ANY: |\n    hunter22\n",
        "envs:\n  DB_PASSWORD: 'a,hunter22#b'\n",
        "run: WANDB_API_KEY=hunter22 python train.py\n",
        "workdir: {url: 'https://me:hunter22@example.com/a.git'}\n",
    ],
)
def test_a_preview_hides_secrets_and_keeps_line_numbers(tmp_path, text):
    (tmp_path / "task.yaml").write_text(text)
    shown = task_files.preview(tmp_path / "task.yaml")
    assert "hunter22" not in shown and "***" in shown and shown.count("\n") == text.count("\n")


def test_a_draft_never_replaces_one_that_was_edited(tmp_path):
    home = Home(tmp_path)
    first = task_files.new_draft(home, "hello", "run: ls\n")
    assert task_files.new_draft(home, "hello", "run: ls\n") == first
    first.write_text("run: pwd\n")
    assert task_files.new_draft(home, "hello", "run: ls\n") != first
    assert first.read_text() == "run: pwd\n"


def test_a_draft_is_private(tmp_path):
    assert task_files.new_draft(Home(tmp_path), "command", "run: x").stat().st_mode & 0o777 == 0o600
