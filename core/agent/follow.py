"""Reports to the engine what changes on a node: log bytes, jobs, the countdown and metrics."""

from __future__ import annotations

import os
import threading
import time
from typing import Any, Iterator

from . import daemon
from .base import clock
from .base.folder import NodeFolder, is_locked, read_json
from .host import space
from .jobs.job_log import MERGED
from .jobs.journal import OPEN_STATES, Journal
from .lifecycle.hook_logs import HookLogReader
from .metrics import metrics

_CHUNK = 512 << 10
_BUSY_INTERVAL = 0.02
_IDLE_INTERVAL = 0.25
_DAEMON_CHECK_INTERVAL = 5


class Follower:
    """`copied` has, for each job whose end the engine has not seen, how many bytes of each log it holds."""

    def __init__(self, folder: NodeFolder, copied: dict[str, dict[str, int]], last_job: int) -> None:
        self._folder = folder
        self._journal = Journal(folder)
        self._copied = {int(job_id): sizes for job_id, sizes in copied.items()}
        self._last_job = last_job
        self._unreported: dict[int, dict[str, Any]] = {}
        self._running: set[int] = set()
        self._samples = metrics.Reader(folder.metrics, lambda: clock.now(folder))
        self._hook_logs = HookLogReader(folder)
        self._state: dict[str, Any] = {}
        self._behind = False

    def follow(self, stop: threading.Event, nudge: threading.Event, *, once: bool) -> Iterator[tuple[Any, bytes]]:
        announced = False
        looked_at, checked_at = 0.0, time.monotonic()
        while not stop.is_set():
            nudge.clear()
            yield from self._jobs()
            if time.monotonic() - looked_at >= _IDLE_INTERVAL:
                looked_at = time.monotonic()
                yield from self._node()
            if not announced and (not self._behind or (not once and not self._unreported)):
                announced = True
                yield {"caught_up": True}, b""
                if once:
                    return
            if time.monotonic() - checked_at >= _DAEMON_CHECK_INTERVAL and os.path.exists(self._folder.launcher):
                checked_at = time.monotonic()
                daemon.start(self._folder)
            if not self._behind:
                nudge.wait(_BUSY_INTERVAL if self._journal.open else _IDLE_INTERVAL)

    def _jobs(self) -> Iterator[tuple[Any, bytes]]:
        for record in self._journal.refresh():
            if record["id"] > self._last_job or record["id"] in self._copied:
                self._unreported[record["id"]] = record
                if "allotment" in record:
                    self._running.add(record["id"])
        behind = set()
        for job_id in sorted(self._running):
            ranks = len(self._journal.jobs[job_id]["allotment"])
            sizes = self._copied.setdefault(job_id, {})
            for name in [MERGED, *(f"rank-{rank}.log" for rank in range(ranks) if ranks > 1)]:
                data = _read_from(self._folder.job(job_id, name), sizes.get(name, 0))
                if data.startswith(b"\0") and sizes.get(name, 0) < space.copied(self._folder, job_id).get(name, 0):
                    data = _without_hole(data)
                if data:
                    yield {"log": [job_id, name, sizes.get(name, 0)]}, data
                    sizes[name] = sizes.get(name, 0) + len(data)
                if len(data) == _CHUNK:
                    behind.add(job_id)
        self._behind = bool(behind)
        for job_id, record in list(self._unreported.items()):
            ended = record["status"] not in OPEN_STATES
            # An end is reported after the last byte, so the engine's copy is whole once it knows of it.
            if not (ended and job_id in behind):
                del self._unreported[job_id]
                if ended:
                    self._running.discard(job_id)
                yield {"job": record}, b""

    def _node(self) -> Iterator[tuple[Any, bytes]]:
        folder = self._folder
        halted = read_json(folder.halted)
        over = not os.path.exists(folder.settings) or (halted and (halted["done"] or not is_locked(folder.daemon_lock)))
        state = {"countdown": read_json(folder.countdown), "halting": halted and halted["reason"], "over": bool(over)}
        state["down"] = bool(halted and halted["down"])
        yield from self._hook_logs.news()  # Before the news that it is over.
        if state != self._state:
            self._state = state
            yield state, b""
        samples = self._samples.read_new()
        if samples:
            yield {"samples": samples}, b""


def _without_hole(data: bytes) -> bytes:
    """Fill in a part that made way on a full disk. It is asked for again only if the engine has lost its copy."""
    rest = data.lstrip(b"\0")
    size = len(data) - len(rest)
    return b"skytui: this part of the log was deleted to free the node's disk".ljust(size)[: size - 1] + b"\n" + rest


def _read_from(path: str, offset: int) -> bytes:
    try:
        if os.stat(path).st_size <= offset:
            return b""
        with open(path, "rb") as file:
            file.seek(offset)
            return file.read(_CHUNK)
    except FileNotFoundError:
        return b""
