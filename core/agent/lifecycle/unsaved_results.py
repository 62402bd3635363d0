"""Keeps a timer from deleting the only copy of a result: an output that has not arrived, or a write to a bucket.

Machines that can stop are stopped instead. The others hold their idle timer for a limited time.
"""

from __future__ import annotations

import contextlib
import os
import time
from typing import Any, Sequence

from ..base import clock, peers
from ..base.folder import NodeFolder, read_json, write_or_remove
from ..buckets import flush
from ..jobs.journal import OPEN_STATES, Journal
from ..outputs import records as output_records
from ..protocol import Peer, WorkerMethods

_TIME_TO_ASK = 5  # An engine that is connected asks for a job's outputs as soon as the job ends.
_STILL_ASKING = 60  # An engine that is downloading says so more often than this.
_POLL = 0.5


def arm(folder: NodeFolder, setting: dict[str, Any] | None) -> None:
    """Store `can_stop`, the `limit` for staying up and the `grace` for a last download, both in seconds."""
    write_or_remove(folder.keeping, setting)


def is_armed(folder: NodeFolder) -> bool:
    return os.path.exists(folder.keeping) or bool(flush.writable(folder))


def can_stop(folder: NodeFolder) -> bool:
    return bool(read_json(folder.keeping, {}).get("can_stop", not read_json(folder.settings, {}).get("rented")))


def time_to_stay_up(folder: NodeFolder) -> float:
    return 0 if can_stop(folder) else float(read_json(folder.keeping, {}).get("limit", 0))


def on_node(folder: NodeFolder, kinds: list[str], failed: list[int]) -> bool:
    """Return whether this node has the only copy of "outputs", of "closed files" in buckets, or of "any files"."""
    if "outputs" in kinds and output_records.undelivered(folder, failed):
        return True
    with_open = "any files" in kinds
    return (with_open or "closed files" in kinds) and flush.is_behind(folder, with_open=with_open)


def on_cluster(folder: NodeFolder, workers: Sequence[Peer], kinds: list[str], *, if_silent: bool) -> bool:
    """Return, on the head, whether any node has such results. One that does not answer counts as `if_silent`."""
    journal = Journal(folder)
    journal.refresh()
    failed = [job["id"] for job in journal.jobs.values() if job["status"] not in (*OPEN_STATES, "SUCCEEDED")]
    if on_node(folder, kinds, failed):
        return True
    answers = peers.ask_all(
        folder, workers, peers.TIMEOUT, WorkerMethods.has_unsaved_results, kinds=kinds, failed=failed
    )
    return any(if_silent if answer is None else answer for answer in answers)


def note_download(folder: NodeFolder, *, active: bool = True) -> None:
    """Record whether an engine is downloading outputs, which a timer that fires then waits for."""
    with contextlib.suppress(OSError):
        write_or_remove(folder.downloading, {"at": clock.now(folder)} if active else None)


def await_download(folder: NodeFolder, workers: Sequence[Peer]) -> None:
    """Give an engine that is connected a moment to download the outputs, which saves it starting the machines."""
    began, grace = time.monotonic(), read_json(folder.keeping, {}).get("grace", 0)
    is_downloading = False
    while on_cluster(folder, workers, ["outputs"], if_silent=False):
        is_downloading |= clock.now(folder) < read_json(folder.downloading, {"at": 0})["at"] + _STILL_ASKING
        if time.monotonic() - began > (grace if is_downloading else min(grace, _TIME_TO_ASK)):
            return
        time.sleep(_POLL)
