"""Copies a bucket, or part of one, to the node. It replaces only what we put there, and keeps other files aside."""

from __future__ import annotations

import errno
import os
import re
import select
import subprocess
import threading
from typing import Any, Callable, Iterator

from skytui.trees.entries import Entry, free_name, locate, walk

from ..base.folder import AgentError, NodeFolder, is_within
from ..files import mounts
from ..files.job_files import listed
from ..files.uploaded import Placed, Uploaded, stamp_of
from ..protocol import Progress
from ..rclone import executable
from ..rclone.bucket import Bucket, refuse_to_write_into

_FLAGS = ("--use-server-modtime", "--transfers=16", "--stats=1s", "--stats-one-line", "--stats-log-level=NOTICE")
_PRIVATELY = ("sh", "-c", 'umask 077; exec "$@"', "sh")
_ASIDE = ".before-copy"
_IN_USE_FIX = "Wait for the cluster's jobs to end, or pass --in-place."
_AMOUNT = re.compile(r"[\d.]+ \w*B / [\d.]+ \w*B")


def copy(
    folder: NodeFolder, bucket: Bucket, program: str, wanted: dict[str, Any], stop: threading.Event
) -> Iterator[Progress]:
    path = mounts.place(folder, wanted["target"])
    os.makedirs(os.path.dirname(path), exist_ok=True)
    if not os.access(path if os.path.isdir(path) else os.path.dirname(path), os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)
    uploaded, before = Uploaded.at(folder, path), _entries(path)
    ours = {name for name, placed in uploaded.files.items() if placed.is_untouched(before.get(name))}
    others = {name for name, entry in before.items() if entry.kind != "dir"} - ours
    bucket.write_secrets(wanted["files"])
    try:
        if others or any(is_within(each.mount["path"], os.path.realpath(path)) for each in Bucket.mounts(folder)):
            names = _names(bucket, program, wanted)
            refuse_to_write_into(folder, path, names, f"{wanted['uri']}/", "Use targets that lie apart.")
            yield from _keep_aside(folder, uploaded, sorted(others & {"", *names}), wanted)
        # A timer that has fired waits for the copy, and the engine may not be there to cancel it.
        command = [program, "copyto", wanted["remote"], path, *_FLAGS, *["--immutable"] * bool(wanted.get("in_use"))]
        if mounts.is_exposed(folder, path):
            command = [*_PRIVATELY, *command]
        yield from _run(bucket, command, wanted, lambda: stop.is_set() or os.path.exists(folder.halted))
        if not os.path.lexists(path):  # The bucket is empty.
            os.mkdir(path)
    finally:
        bucket.forget()
        changed = (each for each in _entries(path).values() if each != before.get(each.path))
        copied = (each for each in changed if not each.link and _ASIDE not in each.path)
        new = {each.path: Placed(each.kind, each.mode, "", stamp_of(each)) for each in copied}
        found = {name: Placed("dir", each.mode, "", None) for name, each in before.items() if each.kind == "dir"}
        if new:
            uploaded.save({**found, **uploaded.files, **new})


def _entries(path: str) -> dict[str, Entry]:
    return {entry.path: entry._replace(ctime_ns=0) for entry in walk(os.path.realpath(path))}


def _keep_aside(folder: NodeFolder, uploaded: Uploaded, taken: list[str], wanted: dict[str, Any]) -> Iterator[Progress]:
    """Rename the files that the bucket's would replace. Others' files are moved only on the cluster's own disk."""
    paths = [locate(uploaded.root, name) for name in taken]
    for name, path in zip(taken, paths):
        shown = locate(wanted["target"], name)
        was_ours = name in uploaded.files and uploaded.files[name].stamp is not None
        if os.path.islink(path) or not (was_ours or mounts.is_ours(folder, os.path.dirname(path))):
            raise AgentError(
                f"{wanted['uri']} would replace {shown}, which skytui did not put there. Use another target."
            )
        if wanted.get("in_use"):
            raise AgentError(f"{wanted['uri']} would replace {shown} under a job. {_IN_USE_FIX}")
    kept = []
    for path in paths:
        kept.append(free_name(path + _ASIDE))
        os.rename(path, kept[-1])
    if kept:
        yield {"note": f"warning: what had changed on the node is kept as {listed(kept)}"}


def _names(bucket: Bucket, program: str, wanted: dict[str, Any]) -> list[str]:
    command = [program, "lsf", "--recursive", "--files-only", wanted["remote"]]
    listing = bucket.run(command, wanted["variables"], stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    names, said = listing.communicate()
    if listing.returncode:
        raise AgentError(f"Cannot list {wanted['uri']}: {executable.last_error(said.decode(errors='replace'))}.")
    return os.fsdecode(names).splitlines()


def _run(
    bucket: Bucket, command: list[str], wanted: dict[str, Any], is_cancelled: Callable[[], bool]
) -> Iterator[Progress]:
    said = ""
    with bucket.run(command, wanted["variables"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        assert process.stdout
        try:
            while not is_cancelled():
                if select.select([process.stdout], [], [], 0.2)[0]:
                    news = os.read(process.stdout.fileno(), 1 << 16).decode(errors="replace")
                    if not news:
                        process.wait()
                        break
                    said = (said + news)[-16384:]
                    for amount in _AMOUNT.findall(news)[-1:]:
                        yield {"progress": f"copying {wanted['uri']}: {amount}"}
        finally:
            process.kill()
    if process.returncode:
        errors = "\n".join(line for line in said.splitlines() if not _AMOUNT.search(line))
        fix = f" Files that jobs may be using are not replaced. {_IN_USE_FIX}" if wanted.get("in_use") else ""
        raise AgentError(f"Cannot copy {wanted['uri']} to {wanted['target']}: {executable.last_error(errors)}.{fix}")
