"""Copies a bucket, or part of one, to the node. On someone's own host it replaces only what we put there."""

from __future__ import annotations

import errno
import os
import re
import select
import subprocess
import threading
from typing import Any, Callable, Iterator

from . import mounts, rclone, transfer
from .bucket import Bucket, refuse_to_write_into
from .folder import NodeFolder, Refusal, is_within

_FLAGS = ("--use-server-modtime", "--transfers=16", "--stats=1s", "--stats-one-line", "--stats-log-level=NOTICE")
_AMOUNT = re.compile(r"[\d.]+ \w*B / [\d.]+ \w*B")


def copy(
    folder: NodeFolder, bucket: Bucket, program: str, wanted: dict[str, Any], stop: threading.Event
) -> Iterator[dict[str, str]]:
    path = mounts.place(folder, wanted["target"])
    os.makedirs(os.path.dirname(path), exist_ok=True)
    if not os.access(path if os.path.isdir(path) else os.path.dirname(path), os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)
    mount = mounts.Mount(folder, path)
    guarded = not mount.is_ours()
    before = set(_entries(path)) if guarded else set()
    bucket.keep_secrets(wanted["files"])
    try:
        foreign = {entry.path for entry in before if entry.kind != "dir"} - mount.placed()
        if foreign or any(is_within(each.mount["path"], os.path.realpath(path)) for each in Bucket.mounts(folder)):
            names = _names(bucket, program, wanted)
            refuse_to_write_into(folder, path, names, f"{wanted['uri']}/", "Use targets that lie apart.")
            _refuse_to_replace(foreign & {"", *names}, wanted)
        # A timer that has fired waits for the copy, and the engine may not be there to call that off.
        command = [program, "copyto", wanted["remote"], path, *_FLAGS]
        yield from _run(bucket, command, wanted, lambda: stop.is_set() or os.path.exists(folder.halted))
        if not os.path.lexists(path):  # An empty bucket.
            os.mkdir(path)
    finally:
        bucket.forget()
        if guarded:
            folders = {entry.path for entry in before if entry.kind == "dir"}
            mount.adopt(entry for entry in _entries(path) if entry not in before and entry.path not in folders)


def _entries(path: str) -> list[transfer.Entry]:
    return list(transfer.walk(os.path.realpath(path))) if os.path.exists(path) else []


def _names(bucket: Bucket, program: str, wanted: dict[str, Any]) -> list[str]:
    command = [program, "lsf", "--recursive", "--files-only", wanted["remote"]]
    listing = bucket.run(command, wanted["variables"], stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    names, said = listing.communicate()
    if listing.returncode:
        raise Refusal(f"Cannot list {wanted['uri']}: {rclone.complaint(said.decode(errors='replace'))}.")
    return os.fsdecode(names).splitlines()


def _refuse_to_replace(taken: set[str], wanted: dict[str, Any]) -> None:
    if taken:
        path = f"{wanted['target']}/{min(taken)}".rstrip("/")
        raise Refusal(f"{wanted['uri']} would replace {path}, which skytui did not put there. Use another target.")


def _run(
    bucket: Bucket, command: list[str], wanted: dict[str, Any], called_off: Callable[[], bool]
) -> Iterator[dict[str, str]]:
    said = ""
    with bucket.run(command, wanted["variables"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        assert process.stdout
        try:
            while not called_off():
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
        raise Refusal(f"Cannot copy {wanted['uri']} to {wanted['target']}: {rclone.complaint(errors)}.")
