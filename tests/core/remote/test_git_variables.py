import os
import shutil
import subprocess

import pytest

from core.remote.git_workdir import checkout
from skytui import programs
from skytui.model.requests import Caller
from skytui.model.task import GitWorkdir

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="needs git")


def git(folder, *arguments):
    command = ["git", "-C", folder, "-c", "user.name=u", "-c", "user.email=u@example.com", *arguments]
    variables = {"HOME": str(folder), "PATH": os.environ["PATH"]}
    return subprocess.run(command, env=variables, check=True, capture_output=True, text=True).stdout


def repository(folder):
    folder.mkdir()
    (folder / "name").write_text(folder.name)
    for command in (["init"], ["add", "."], ["commit", "-m", "First"]):
        git(folder, *command)
    return folder


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


async def test_an_engine_that_a_git_hook_started_leaves_the_hooks_repository_alone(tmp_path, monkeypatch):
    users, other = repository(tmp_path / "users"), repository(tmp_path / "other")
    before = contents(users)
    for name, path in (("DIR", ""), ("COMMON_DIR", ""), ("INDEX_FILE", "index"), ("OBJECT_DIRECTORY", "objects")):
        monkeypatch.setenv(f"GIT_{name}", str(users / ".git" / path))
    caller = Caller(user="u", home=str(tmp_path), cwd=str(tmp_path), path=os.environ["PATH"])
    async with checkout(GitWorkdir(url=other.as_uri()), tmp_path / "cache", caller, {}, limit=60) as folder:
        assert contents(users) == before
        sent = shutil.move(folder, tmp_path / "node")
    assert git(sent, "show", "HEAD:name") == "other"
    assert git(sent, "status", "--porcelain") == ""


def test_the_engine_and_its_local_jobs_inherit_no_variable_that_names_a_repository(tmp_path):
    inherited = dict.fromkeys([*git(tmp_path, "rev-parse", "--local-env-vars").split(), "GIT_SSH_COMMAND"], "x")
    assert programs.environment(inherited).keys() <= {"GIT_CONFIG_COUNT", "GIT_SSH_COMMAND"}
    assert "GIT_SSH_COMMAND" in programs.environment(inherited)
