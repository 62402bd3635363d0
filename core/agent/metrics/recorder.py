"""Samples the node every few seconds, and keeps the last hour on its disk.

Samples are lines of JSON in numbered files of ten minutes each. The oldest file goes when a new one starts.
"""

from __future__ import annotations

import contextlib
import json
import os
import threading
import time
from typing import Any, Callable

from . import gauges, gpus

INTERVAL = 3.0
KEPT_SECONDS = 3600
SAMPLES_PER_FILE = 200
FILES_KEPT = 7
BUSY_PERCENT = 3  # A desktop, or a monitoring tool, alone makes a GPU flicker below this.
LONGEST_GAP = 300  # After this many seconds unseen (a stopped machine, say), a GPU's idle time starts again.

# On a full disk, the latest sample overwrites a file whose space was reserved beforehand.
_SPARE = "spare"
_SPARE_SIZE = 16384


def record(folder: str, disk_path: str, stop: threading.Event, now: Callable[[], float] = time.time) -> None:
    """Sample until `stop` is set. No failure to read or to write ends it."""
    writer, cpu, watch = _Writer(folder), gauges.CpuGauge(), _GpuWatch(Reader(folder, now).read_new(), now)
    pause = min(0.1, INTERVAL)  # CPU use is a difference between two readings.
    while not stop.wait(pause):
        sample: dict[str, Any] = {**watch.sample(), "time": now(), "cpu": cpu.percent()}
        sample["memory_used"], sample["memory_total"] = gauges.memory()
        sample["disk_used"], sample["disk_total"] = gauges.disk(disk_path)
        writer.append(sample)
        pause = INTERVAL


class _GpuWatch:
    """Provides the GPU fields of each sample. It never waits long, and never has two queries open."""

    def __init__(self, stored: list[dict[str, Any]], now: Callable[[], float]) -> None:
        self._now = now
        known: dict[str, Any] = next((sample for sample in reversed(stored) if sample.get("gpus")), {})
        self._idle_since: float | None = known.get("gpus_idle_since")
        self._seen_at: float = known.get("time", 0)
        self._query: gpus.Query | None = None
        self._asked_at = 0.0
        self._reading = gpus.Reading([])

    def sample(self) -> dict[str, Any]:
        if self._query is None:
            self._query, self._asked_at = gpus.Query(), time.monotonic()
        reading = self._query.wait(min(1.0, INTERVAL))
        if reading is not None:
            self._query, self._reading = None, reading
        elif time.monotonic() - self._asked_at > gpus.LIMIT / 2:  # Until then it is slow, and the last reading holds.
            self._reading = gpus.Reading([], gpus.HUNG)
        found, error = self._reading
        return {"gpus": found, "gpu_error": error, "gpus_idle_since": self._update_idle(found)}

    def _update_idle(self, found: list[dict[str, Any]]) -> float | None:
        if not found:
            return None
        now = self._now()
        # A GPU that does not report its use (as under MIG) cannot be called idle.
        if any(gpu["utilisation"] is None or gpu["utilisation"] >= BUSY_PERCENT for gpu in found):
            self._idle_since = None
        elif self._idle_since is None or abs(now - self._seen_at) > LONGEST_GAP:
            self._idle_since = now
        self._seen_at = now
        return self._idle_since


class _Writer:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._number = max(_numbers(folder), default=0)
        stored = _read(_path(folder, self._number))
        self._count = stored.count(b"\n")
        self._torn = not stored.endswith(b"\n") and bool(stored)
        with contextlib.suppress(OSError):
            os.makedirs(folder, exist_ok=True)
        self._write_spare(b"")

    def append(self, sample: dict[str, Any]) -> None:
        line = json.dumps(sample, separators=(",", ":")).encode() + b"\n"
        try:
            if self._count >= SAMPLES_PER_FILE:
                self._start_next_file()
            with open(_path(self._folder, self._number), "ab") as file:
                file.write(b"\n" + line if self._torn else line)
        except OSError:
            self._torn = True
            self._write_spare(line)
        else:
            self._torn = False
            self._count += 1

    def _start_next_file(self) -> None:
        self._number, self._count = self._number + 1, 0
        for number in _numbers(self._folder):
            if number <= self._number - FILES_KEPT:
                os.unlink(_path(self._folder, number))

    def _write_spare(self, line: bytes) -> None:
        path = os.path.join(self._folder, _SPARE)
        with contextlib.suppress(OSError), open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            file.write(line.ljust(_SPARE_SIZE))


class Reader:
    def __init__(self, folder: str, now: Callable[[], float] = time.time) -> None:
        self._folder = folder
        self._now = now
        self._number = self._offset = 0
        self._spare = b""

    def read_new(self) -> list[dict[str, Any]]:
        """Return the stored hour at first, and later what is new, oldest first."""
        lines: list[bytes] = []
        for number in _numbers(self._folder):
            if number > self._number:
                self._number, self._offset = number, 0
            if number == self._number:
                data = _read(_path(self._folder, number), self._offset)
                whole = data.rfind(b"\n") + 1
                self._offset += whole
                lines += data[:whole].splitlines()
        spare = _read(os.path.join(self._folder, _SPARE)).partition(b"\n")[0].strip()
        if spare != self._spare:
            self._spare = spare
            lines.append(spare)
        oldest = self._now() - KEPT_SECONDS
        samples = [sample for sample in map(_decode, lines) if sample and sample["time"] >= oldest]
        return sorted(samples, key=lambda sample: sample["time"])


def _decode(line: bytes) -> dict[str, Any] | None:
    """Return None for a line that a full disk or a power cut has truncated."""
    try:
        sample = json.loads(line)
    except ValueError:
        return None
    return sample if isinstance(sample, dict) and "time" in sample else None


def _path(folder: str, number: int) -> str:
    return os.path.join(folder, f"{number}.jsonl")


def _numbers(folder: str) -> list[int]:
    try:
        names = os.listdir(folder)
    except OSError:
        return []
    return sorted(int(name[:-6]) for name in names if name.endswith(".jsonl") and name[:-6].isdecimal())


def _read(path: str, offset: int = 0) -> bytes:
    try:
        with open(path, "rb") as file:
            file.seek(offset)
            return file.read()
    except OSError:
        return b""
