"""Keeps a timer from deleting the only copy of a result: an output that has not arrived, or a write to a bucket.

Machines that can stop are stopped instead. The others hold their idle timer for a limited time.
"""

from __future__ import annotations

import contextlib
import os
import time
from typing import Any

from . import bucket_flush, outputs, peers
from .folder import NodeFolder, read_json, write_file, write_or_remove
from .journal import OPEN_STATES, Journal

_TIME_TO_ASK = 5  # An engine that is connected asks for a job's outputs as soon as the job ends.
_POLL = 0.5


def arm(folder: NodeFolder, setting: dict[str, Any] | None) -> None:
    """The setting has `can_stop`, and in seconds `limit` for staying up and `grace` for a last download."""
    write_or_remove(_setting(folder), setting)


def is_armed(folder: NodeFolder) -> bool:
    return os.path.exists(_setting(folder)) or bool(bucket_flush.writable(folder))


def can_stop(folder: NodeFolder) -> bool:
    return bool(read_json(_setting(folder), {}).get("can_stop", not read_json(folder.settings, {}).get("rented")))


def time_to_stay_up(folder: NodeFolder) -> float:
    return 0 if can_stop(folder) else float(read_json(_setting(folder), {}).get("limit", 0))


def on_node(folder: NodeFolder, kind: str, failed: list[int]) -> bool:
    """Return whether this node has the only copy of something of this kind: "outputs" or "buckets"."""
    return bool(outputs.owed(folder, failed)) if kind == "outputs" else bucket_flush.is_behind(folder)


def on_cluster(folder: NodeFolder, workers: list[dict[str, Any]], kind: str) -> bool:
    """Ask every node, from the head. A worker that does not answer may have anything."""
    journal = Journal(folder)
    journal.refresh()
    failed = [job["id"] for job in journal.jobs.values() if job["status"] not in (*OPEN_STATES, "SUCCEEDED")]
    if kind == "buckets" and not bucket_flush.writable(folder):
        return False
    if on_node(folder, kind, failed):
        return True
    return any(answer is not False for answer in peers.ask_all(folder, workers, "holds", kind=kind, failed=failed))


def note_download(folder: NodeFolder) -> None:
    with contextlib.suppress(OSError):
        write_file(_asked(folder), b"")


def await_download(folder: NodeFolder, workers: list[dict[str, Any]]) -> bool:
    """Give an engine that is connected a moment to download the outputs. Return whether some are still here."""
    began, grace = time.monotonic(), read_json(_setting(folder), {}).get("grace", 0)
    while on_cluster(folder, workers, "outputs"):
        is_downloading = os.path.exists(_asked(folder)) and time.time() < os.path.getmtime(_asked(folder)) + grace
        if time.monotonic() - began > (grace if is_downloading else min(grace, _TIME_TO_ASK)):
            return True
        time.sleep(_POLL)
    return False


def _setting(folder: NodeFolder) -> str:
    return f"{folder.root}/keeping.json"


def _asked(folder: NodeFolder) -> str:
    return f"{folder.root}/downloading"
