"""Folders of files, and what we and git would send of them."""

import os
import shutil
import subprocess

import pytest

from skytui.files.listing import list_tree

needs_git = pytest.mark.skipif(not shutil.which("git"), reason="needs git")


def make(root, *names, **contents):
    for name, content in (dict.fromkeys(names, "") | contents).items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())


def git(root, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    environment = {"PATH": os.environ["PATH"], "HOME": os.environ["HOME"], "GIT_CONFIG_NOSYSTEM": "1"}
    command = ["git", "--literal-pathspecs", *identity, *arguments]
    return subprocess.run(command, cwd=root, env=environment, check=True, capture_output=True).stdout


def files(root, **options):
    paths = {entry.path for entry in list_tree(str(root), **options) if entry.kind != "dir"}
    return {path for path in paths if ".git" not in path.split("/")}


def files_of_git(root):
    listed = git(root, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    return set(os.fsdecode(listed).split("\0")) - {""}
