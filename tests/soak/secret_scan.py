"""Looks for the jobs' secrets on disks and in process arguments."""

import contextlib
import os
import re
import stat
from pathlib import Path

from tests.soak.workload import SECRET

_VALUE = re.compile(SECRET.encode() + rb"(\w*)")
_AT_HOME = re.compile(r"(job-)?secrets/[^/]+")
_ON_A_HEAD = re.compile(r".*/\.skytui-node/[^/]+/jobs/\d+/spec\.json(\.\w+)?")


def holders(folder):
    """Each file that has one: its relative path, its mode, and the jobs whose secrets they are."""
    for parent, _, names in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            with contextlib.suppress(FileNotFoundError):
                mode = path.lstat().st_mode
                if stat.S_ISREG(mode) and (jobs := {job.decode() for job in _VALUE.findall(path.read_bytes())}):
                    yield str(path.relative_to(folder)), stat.S_IMODE(mode), jobs


def strays(folder, begun=frozenset()):
    """Those outside the files that docs/security.md names. A head may not keep that of a job that has `begun`."""
    return [
        f"{folder}/{path} (mode {mode:o}, of {', '.join(sorted(jobs))})"
        for path, mode, jobs in holders(folder)
        if mode != 0o600 or not (_AT_HOME.fullmatch(path) or (_ON_A_HEAD.fullmatch(path) and not jobs & begun))
    ]


def in_arguments():
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            if _VALUE.search(arguments := path.read_bytes()):
                found.append(f"the arguments of a process: {arguments[:200]}")
    return found
