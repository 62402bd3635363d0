"""Keeps the head's record of jobs: one file, to which whoever changes a job appends its whole record."""

from __future__ import annotations

import contextlib
import json
import os
from typing import Any, Iterator

from ..base import clock
from ..base.folder import NodeFolder, locked, remove_file
from ..base.frames import write_all
from ..protocol import JobRecord

OPEN_STATES = ("PENDING", "SETTING_UP", "RUNNING")


class Journal:
    def __init__(self, folder: NodeFolder) -> None:
        self._folder = folder
        self._offset = 0
        self.jobs: dict[int, JobRecord] = {}
        self.open: dict[int, JobRecord] = {}  # The jobs that have not ended, in the order of submission.

    def refresh(self) -> list[JobRecord]:
        """Read what has been appended since the last time."""
        if self._size() <= self._offset:
            return []
        with open(self._folder.journal, "rb") as file:
            file.seek(self._offset)
            whole_lines, newline, _ = file.read().rpartition(b"\n")
        self._offset += len(whole_lines) + len(newline)
        records = [json.loads(line) for line in whole_lines.splitlines()]
        for record in records:
            self.jobs[record["id"]] = record
            if record["status"] in OPEN_STATES:
                self.open[record["id"]] = record
            else:
                self.open.pop(record["id"], None)
        return records

    @contextlib.contextmanager
    def editing(self) -> Iterator[None]:
        """Lock and refresh the journal, so that nobody else writes between a decision and its record."""
        with locked(self._folder.journal + ".lock"):
            if self._size() < self._offset:  # The file has been deleted, and what we know of it no longer holds.
                self._offset, self.jobs, self.open = 0, {}, {}
            self.refresh()
            yield

    def update(self, job_id: int, **changes: Any) -> None:
        line = json.dumps({**self.jobs.get(job_id, {}), "id": job_id, **changes}).encode() + b"\n"
        descriptor = os.open(self._folder.journal, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        try:
            if os.fstat(descriptor).st_size > self._offset:  # A full disk or a power cut can leave half a line.
                os.ftruncate(descriptor, self._offset)
            write_all(descriptor, line)
        finally:
            os.close(descriptor)
        self.refresh()

    def finish(self, job_id: int, status: str, reason: str, **changes: Any) -> None:
        if job_id in self.open:
            # These files are no longer needed, and the spec has the job's secrets.
            for name in ("spec.json", "reserve", "cancel.json"):
                remove_file(self._folder.job(job_id, name))
            self.update(job_id, status=status, reason=reason, ended_at=clock.now(self._folder), **changes)

    def _size(self) -> int:
        try:
            return os.stat(self._folder.journal).st_size
        except FileNotFoundError:
            return 0
