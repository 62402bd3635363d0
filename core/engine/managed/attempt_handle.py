"""A hold on a managed job's latest attempt: its records as they are now, and operations on its cluster."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from core.engine.context import EngineContext
from core.engine.managed.records import Records
from core.engine.monitor.watcher import Watcher
from core.engine.operations.runner import Runner
from core.engine.state.records import Arguments
from skytui.model.cluster import Cluster
from skytui.model.job import Job
from skytui.model.managed import Attempt, ManagedJob
from skytui.model.operation import Kind, Operation
from skytui.model.settings import Settings
from skytui.model.states import ClusterStatus


class AttemptHandle:
    def __init__(self, engine: EngineContext, runner: Runner, records: Records, job_id: int) -> None:
        self.engine = engine
        self.runner = runner
        self.records = records
        self.id = job_id
        self.submission = records.submission(job_id)
        self._operation = runner.find(self.attempt.operation_id)

    @property
    def job(self) -> ManagedJob:
        return self.records.jobs[self.id]

    @property
    def attempt(self) -> Attempt:
        return self.job.attempts[-1]

    @property
    def cluster(self) -> Cluster:
        return self.engine.clusters.find(self.attempt.cluster_id, ended=True)

    @property
    def is_alive(self) -> bool:
        return self.cluster.status in (ClusterStatus.UP, ClusterStatus.UNREACHABLE)

    @property
    def operation(self) -> Operation:
        if not self._operation.status.ended:
            self._operation = self.runner.find(self._operation.id)
        return self._operation

    @property
    def job_on_cluster(self) -> Job | None:
        job_id = self.operation.job_id
        return self.engine.jobs.get(self.attempt.cluster_id, job_id) if job_id else None

    @property
    def watcher(self) -> Watcher | None:
        return self.runner.watchers.by_cluster.get(self.attempt.cluster_id)

    @property
    def loss(self) -> str:
        return self.watcher.loss if self.watcher else ""

    @property
    def settings(self) -> Settings:
        return self.engine.context(self.submission.caller).settings

    def say(self, reason: str) -> None:
        self.records.update(self.id, reason=reason)

    def listen(self) -> AbstractContextManager[asyncio.Event]:
        return self.engine.feed.listen(("of", self.attempt.cluster_id), (ManagedJob, self.id))

    async def until(self, condition: Callable[[], bool]) -> None:
        with self.listen() as changed:
            while not condition():
                await changed.wait()
                changed.clear()

    def submit(self, kind: Kind, **arguments: Any) -> Operation:
        return self.runner.submit(kind, self.cluster, Arguments(caller=self.submission.caller, **arguments))

    async def operate(self, kind: Kind, **arguments: Any) -> Operation:
        operation = self.submit(kind, **arguments)
        await self.until(lambda: operation.id not in self.runner.open)
        return self.runner.find(operation.id)

    async def start_again(self, *, waits_for_capacity: bool = True) -> bool:
        """Start the machines to read their disk, only once, since it costs money. Return whether this was that once.

        The jobs that share a worker share that start.
        """
        cluster_id, cancelled_by = self.attempt.cluster_id, self.job.cancelled_by
        kinds = [each.kind for each in reversed(self.engine.store.operations(cluster_id, limit=100))]
        # A start before it ever stopped has only given it another budget.
        is_first = "start" not in kinds[kinds.index("stop") if "stop" in kinds else 0 :]
        if is_first:
            self.say("starting its machines to collect its result")
            retry_timeout = self.settings.jobs.capacity_timeout if waits_for_capacity else 0
            self.submit("start", retry_until_up=True, retry_timeout=retry_timeout)
        is_starting = bool(self.runner.runs_on(cluster_id, ["start"]))
        await self.until(
            lambda: not self.runner.runs_on(cluster_id, ["start"]) or self.job.cancelled_by != cancelled_by
        )
        return is_starting
