"""Installs an earlier release from this repository's history, so that tests can run the real thing."""

import copy
import io
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import venv

import pytest

from skytui.programs import INSTALL_ROOT

COMMITS = {"0.2.0": "7e99c237dcb6039146f0beb3b067014be7bcfd95"}


def install(version, folder):
    """Return a Python that has that release as `skytui`, and this environment's other packages.

    PYTHONPATH would not do: an engine starts without it, and would then import this tree.
    """
    command = [
        "git",
        "-c",
        "safe.directory=*",
        "-C",
        INSTALL_ROOT,
        "archive",
        COMMITS[version],
        "core",
        "skytui",
        "tui",
    ]
    archive = subprocess.run(command, capture_output=True) if shutil.which("git") else None
    if archive is None or archive.returncode:
        pytest.skip(f"needs git, and a clone that has the commit of {version}, {COMMITS[version]}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extraction_filter = getattr(tarfile, "data_filter", None)
        files.extractall(folder / "source")
    venv.create(folder / "venv", symlinks=True)
    packages = folder / "venv/lib/python{}.{}/site-packages".format(*sys.version_info)
    (packages / "release.pth").write_text(f"{folder / 'source'}\n{sysconfig.get_path('purelib')}\n")
    return folder / "venv/bin/python"


def with_release(sandbox, python):
    """Return the same user, whose `run` and `json` use the release that `python` has."""
    start = "from skytui.programs import run_command; run_command()"
    earlier = copy.copy(sandbox)
    earlier.forks_for_commands = False
    earlier.command = lambda *arguments: [*sandbox.prefix, python, "-P", "-c", start, *map(str, arguments)]
    return earlier
