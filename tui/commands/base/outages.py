"""Tells a job that is silent from a node that is, so that following never hangs without a word."""

import contextlib
import threading
import time
from collections.abc import Callable
from typing import Self

from skytui.client.calls import Client
from skytui.model.errors import SkytuiError
from skytui.model.job import Job
from skytui.model.states import ClusterStatus

_SILENCE = 2.0  # Seconds without output before the engine is asked about the cluster.


class OutageWatch:
    def __init__(self, client: Client, say: Callable[[str], None]) -> None:
        self._client = client
        self._say = say
        self._job: Job | None = None
        self._heard_at = 0.0
        self._closed = threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()

    def heard_from(self, job: Job) -> None:
        self._job, self._heard_at = job, time.monotonic()

    def _watch(self) -> None:
        was_out = False
        while not self._closed.wait(_SILENCE):
            job = self._job
            if job is None or job.status.ended or (time.monotonic() - self._heard_at < _SILENCE and not was_out):
                continue
            with contextlib.suppress(SkytuiError):
                latest = max(self._client.events(job.cluster_id), key=lambda event: event.time)
                if latest.status is ClusterStatus.UNREACHABLE and not was_out:
                    self._say(f"{job.cluster} is UNREACHABLE: {latest.reason}\nWaiting for it. Ctrl-C detaches.")
                elif latest.status is ClusterStatus.UP and was_out:
                    self._say(f"{job.cluster} is reachable again.")
                was_out = latest.status is ClusterStatus.UNREACHABLE
