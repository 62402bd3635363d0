"""Tells the queue on the user's own hosts which GPUs other people are using just before it gives any out.

A child of the daemon asks the nodes, since nvidia-smi and ssh can take long and the daemon has timers to run.
"""

from __future__ import annotations

import contextlib
import os
import time

from ..base import peers, processes
from ..base.folder import NodeFolder, read_json, try_lock, write_json
from ..protocol import JobRecord, NodeSettings, WorkerMethods
from . import gpus, shared_gpus

_FRESH = 5  # Seconds. A job that waits for someone's GPU has the nodes asked this often.
_WORKER_LIMIT = 3 * gpus.LIMIT


class ResourceListing:
    """The latest answer. It counts only for the jobs that were already waiting when the nodes were asked."""

    def __init__(self, folder: NodeFolder, settings: NodeSettings) -> None:
        self._folder, self._nodes = folder, settings["nodes"]
        self._path = f"{folder.root}/gpu_survey.json"
        self._is_needed = settings.get("rented") is False
        self._last = read_json(self._path, {}) if self._is_needed else {}
        self.taken: dict[str, list[int]] = self._last.get("taken", {})  # By machine.

    def is_awaited(self, job: JobRecord, waiting: list[int]) -> bool:
        """Return whether the job needs a newer answer, and if so have the nodes asked. That rings the daemon."""
        is_fresh = job["id"] in self._last.get("jobs", ()) and abs(time.time() - self._last["at"]) < _FRESH
        if is_fresh or not (self._is_needed and job["demand"]["gpus"]):
            return False
        try:
            lock = try_lock(f"{self._path}.lock")
            if lock is not None:
                with contextlib.ExitStack() as exits:
                    exits.callback(os.close, lock)
                    write_json(self._path, read_json(self._path, {}))
                    processes.fork(lambda: self._ask(waiting), keep=[lock])
        except OSError:  # On a full disk no answer could come.
            return False
        return True

    def _ask(self, waiting: list[int]) -> None:
        head, taken = self._nodes[0], {}
        try:
            workers = [node for node in self._nodes if node["machine"] != head["machine"]]
            answers = peers.ask_all(self._folder, workers, _WORKER_LIMIT, WorkerMethods.taken_gpus)
            taken = {node["machine"]: answer or [] for node, answer in zip(workers, answers)}
            taken[head["machine"]] = shared_gpus.taken(gpus.read(), self._folder.id)
        finally:
            write_json(self._path, {"at": time.time(), "jobs": waiting, "taken": taken})
            self._folder.ring()
