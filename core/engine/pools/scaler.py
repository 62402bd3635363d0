"""Scales a pool's workers between its limits, and replaces those that are lost or outdated."""

import time
from collections.abc import Mapping

from msgspec.structs import replace

from core.engine.context import EngineContext
from core.engine.controller import Postponed, postponing
from core.engine.managed import policy
from core.engine.managed.records import ManagedRecords
from core.engine.managed.submissions import Submission
from core.engine.operations import submit
from core.engine.operations.runner import Runner
from core.engine.outputs.records import has_results
from core.engine.state.records import Arguments, Keeps
from skytui.model.cluster import Cause, Cluster
from skytui.model.errors import SkytuiError
from skytui.model.managed import PoolStatus, Worker, WorkerStatus
from skytui.model.requests import LaunchRequest
from skytui.model.states import ClusterStatus, JobStatus
from skytui.model.task import Pool
from skytui.sanitise import one_line

_MOST_FAILURES = 3
_ACTIVE = (PoolStatus.STARTING, PoolStatus.READY)
_STARTING = (WorkerStatus.STARTING, WorkerStatus.SETTING_UP)
_ENDING = (ClusterStatus.TERMINATING, ClusterStatus.TERMINATED)


class WorkerScaler:
    def __init__(self, engine: EngineContext, runner: Runner, records: ManagedRecords, name: str) -> None:
        self._engine = engine
        self._runner = runner
        self._records = records
        self._name = name
        self._idle_since: dict[str, float] = {}
        self._backlog_since: float | None = None

    def reconcile(self, queued: int, jobs: Mapping[str, tuple[int, ...]]) -> None:
        """Update the workers' states, then retire and launch workers. `jobs` has each worker's, by cluster id."""
        self._pool, self._state = self._records.pools[self._name], self._records.pool_states[self._name]
        workers = (
            self._update_worker(replace(each, jobs=jobs.get(each.cluster_id, ()))) for each in self._pool.workers
        )
        present = tuple(filter(None, workers))
        self._pool = replace(self._pool, workers=present, queued=queued)
        self._idle_since = {
            worker.cluster_id: self._idle_since.get(worker.cluster_id, time.time())
            for worker in present
            if worker.status is WorkerStatus.READY and not worker.jobs
        }
        with self._engine.store.transaction():  # A crash must not leave a cluster that the pool does not list.
            if self._pool.status is not PoolStatus.ENDING:
                self._update_target()
            self._retire_spare()
            # Outdated workers count too, so that a pool never exceeds its size.
            while self._pool.status in _ACTIVE and len(self._serving()) < self._pool.target:
                if not self._launch_worker():
                    break
            self._save()

    @property
    def _submission(self) -> Submission:
        return self._records.submissions.get(self._state.submissions[self._pool.version])

    def _update_worker(self, worker: Worker) -> Worker | None:
        """Return the worker with the status that its cluster implies, or None once it has left the pool."""
        cluster = self._engine.clusters.find(worker.cluster_id, ended=True)
        if cluster.pool is None:  # It has left the pool, and is kept for results that exist nowhere else.
            return replace(worker, status=WorkerStatus.ENDING) if worker.jobs else None
        if worker.status in _STARTING and not cluster.cause:
            worker = self._update_starting_worker(worker, cluster)
        watcher = self._runner.watchers.by_cluster.get(cluster.id)
        loss = watcher.loss if watcher else ""
        if cluster.shutdown and not loss and cluster.status not in _ENDING:
            if worker.jobs:  # Its jobs may yet find their results on its disk.
                return replace(worker, status=WorkerStatus.UNREACHABLE)
            loss = cluster.shutdown.reason
        if worker.jobs and not loss and cluster.cause in ("timer", "unknown") and cluster.status not in _ENDING:
            return replace(worker, status=WorkerStatus.UNREACHABLE)  # Its timer has stopped it, with their results.
        if loss or cluster.status in (ClusterStatus.STOPPED, *_ENDING):
            if worker.status is not WorkerStatus.ENDING and cluster.cause not in ("user", "timer"):
                self._count_loss(worker, cluster, loss or cluster.reason)
            worker = self._retire(worker, loss or cluster.reason, "provider")
            return worker if worker.jobs or cluster.status is not ClusterStatus.TERMINATED else None
        if worker.number == self._state.next_worker - 1 and cluster.uptime(0, time.time()) > policy.SHORT_UPTIME:
            self._state = replace(self._state, early_losses=0)
        if worker.status in (WorkerStatus.READY, WorkerStatus.UNREACHABLE):
            is_up = cluster.status is ClusterStatus.UP
            return replace(worker, status=WorkerStatus.READY if is_up else WorkerStatus.UNREACHABLE)
        return worker

    def _update_starting_worker(self, worker: Worker, cluster: Cluster) -> Worker:
        launch = self._runner.find(cluster.launch_id)
        setup = self._engine.jobs.get(cluster.id, launch.job_id) if launch.job_id else None
        if launch.failure or (setup and setup.status.ended and setup.status is not JobStatus.SUCCEEDED):
            reason = launch.failure.message if launch.failure else setup.reason if setup else ""
            self._count_failure(f"worker {worker.number} failed: {reason}", worker)
            return self._retire(worker, reason, "user")
        if not launch.status.ended:
            if (step := launch.current_step) and step.awaits and self._pool.status is not PoolStatus.FAILED:
                self._pool = replace(self._pool, reason=one_line(f"waiting for {step.awaits}: {step.detail}"))
            return worker
        if setup and not setup.status.ended:
            return replace(worker, status=WorkerStatus.SETTING_UP)
        if worker.version == self._pool.version:
            self._state = replace(self._state, failures=0, served=worker.version)
            if self._pool.status is not PoolStatus.FAILED:
                self._pool = replace(self._pool, reason="")
        return replace(worker, status=WorkerStatus.READY)

    def _count_failure(self, reason: str, worker: Worker | None) -> None:
        self._state = replace(self._state, failures=self._state.failures + 1)
        self._report(reason, worker, gives_up=self._state.failures >= _MOST_FAILURES)

    def _count_loss(self, worker: Worker, cluster: Cluster, reason: str) -> None:
        """Count a worker that was lost soon after its launch. One that had a job counts against that job instead."""
        had_jobs = worker.jobs or any(
            job.operation_id != cluster.launch_id for job in self._engine.store.jobs(cluster.id)
        )
        if had_jobs or cluster.uptime(0, time.time()) > policy.SHORT_UPTIME:
            self._state = replace(self._state, early_losses=0)
            return
        count = self._state.early_losses + 1
        preempted = cluster.shutdown is not None and cluster.shutdown.by == "preemption"
        # One outage may take all the workers at once.
        limit = (policy.MOST_PREEMPTIONS if preempted else _MOST_FAILURES) * max(1, self._pool.target)
        self._state = replace(self._state, early_losses=count if count < limit else 0)
        if count >= limit:
            self._report(f"{count} workers in a row were lost soon after their launch: {reason}", worker, gives_up=True)

    def _report(self, reason: str, worker: Worker | None, *, gives_up: bool) -> None:
        self._pool = replace(self._pool, reason=one_line(reason), last_failed=worker or self._pool.last_failed)
        if gives_up and self._pool.status is not PoolStatus.ENDING:
            self._pool = replace(self._pool, status=PoolStatus.FAILED)

    def _update_target(self) -> None:
        """Raise the target while jobs keep waiting, and lower it while workers stay idle."""
        pool, now = self._pool, time.time()
        rules = self._submission.request.tasks[0].pool or Pool()
        starting = sum(worker.status in _STARTING for worker in pool.workers)
        has_backlog = pool.queued - starting >= rules.queue_length_threshold
        self._backlog_since = (self._backlog_since or now) if has_backlog else None
        overdue = self._backlog_since and now - self._backlog_since >= rules.upscale_delay_seconds
        target = pool.target
        if overdue or (pool.queued and not target):
            target, self._backlog_since = target + 1, None
        elif not pool.queued:
            long_idle = sum(now - since >= rules.downscale_delay_seconds for since in self._idle_since.values())
            target = min(target, len(self._serving()) - long_idle) if long_idle else target
        self._pool = replace(pool, target=max(pool.min_workers, min(pool.max_workers, target)))

    def _serving(self) -> list[Worker]:
        return [worker for worker in self._pool.workers if worker.status is not WorkerStatus.ENDING]

    def _retire_spare(self) -> None:
        pool, serving = self._pool, self._serving()
        ending = pool.status is PoolStatus.ENDING
        excess = len(serving) - (0 if ending else pool.target)
        idle = [worker for worker in serving if not worker.jobs]
        idle.sort(key=lambda w: (w.version, w.status is WorkerStatus.READY, self._idle_since.get(w.cluster_id, 0)))
        spare = {
            worker.number: "its pool was torn down" if ending else "its pool has shrunk"
            for worker in idle[: max(0, excess)]
        }
        # Workers are updated one at a time, so that a version whose setup fails leaves the pool most of them.
        is_updating = any(worker.version == pool.version and worker.status in _STARTING for worker in serving)
        outdated = [worker for worker in idle if worker.version != pool.version]
        if outdated and not spare and not is_updating and pool.status is not PoolStatus.FAILED:
            spare[outdated[0].number] = f"its pool is at version {pool.version}"
        workers = (self._retire(w, spare[w.number], "user") if w.number in spare else w for w in pool.workers)
        self._pool = replace(pool, workers=tuple(workers))

    def _retire(self, worker: Worker, reason: str, cause: Cause) -> Worker:
        cluster = self._engine.clusters.live.get(worker.cluster_id)
        if cluster and cluster.pool and cluster.status is not ClusterStatus.TERMINATING:
            keeps: Keeps = "collectable" if self._pool.status is PoolStatus.ENDING else "everything"
            if cause == "provider" and not has_results(self._engine, cluster.id):
                keeps = "nothing"
            arguments = Arguments(caller=self._submission.caller, reason=reason, cause=cause, keeps=keeps)
            self._runner.submit("down", cluster, arguments)
        return replace(worker, status=WorkerStatus.ENDING)

    def _launch_worker(self) -> bool:
        number = self._state.next_worker
        while self._engine.clusters.named(name := f"{self._name}-{number}"):
            number += 1
        try:
            with postponing(self._show_reason):
                self._engine.store.require_saved()
                cluster = self._submit_launch(name)
        except Postponed:
            return False
        except SkytuiError as error:
            self._count_failure(str(error), None)
            return False
        worker = Worker(number=number, cluster_id=cluster.id, cluster=name, version=self._pool.version)
        self._state = replace(self._state, next_worker=number + 1)
        self._pool = replace(self._pool, workers=(*self._pool.workers, worker))
        return True

    def _submit_launch(self, name: str) -> Cluster:
        submission = self._submission
        task = replace(policy.without_managed_fields(self._records.submissions.task(submission, 0)), run=None)
        request = LaunchRequest(task=task, cluster=name, ceilings=self._pool.ceilings, managed=True)
        cluster = submit.new_cluster(self._engine, submission.caller, request)
        cluster = replace(cluster, pool=self._name, owner=self._pool.owner)
        retry_timeout = self._engine.context(submission.caller).settings.jobs.capacity_timeout
        arguments = Arguments(
            caller=submission.caller,
            snapshots=submission.files_of(0),
            retry_until_up=True,
            retry_timeout=retry_timeout,
            keep_objects=self._state.served == self._pool.version,
        )
        submit.submit_task(self._engine, self._runner, "launch", cluster, request, arguments)
        return cluster

    def _show_reason(self, reason: str) -> None:
        self._pool = replace(self._pool, reason=one_line(reason))

    def _save(self) -> None:
        pool, status = self._pool, self._pool.status
        if status is PoolStatus.ENDING and not pool.workers:
            status = PoolStatus.ENDED
        elif status in _ACTIVE:
            ready = not pool.target or any(worker.status is WorkerStatus.READY for worker in pool.workers)
            status = PoolStatus.READY if ready else PoolStatus.STARTING
        versions = {pool.version, *(worker.version for worker in pool.workers)}
        submissions = {version: each for version, each in self._state.submissions.items() if version in versions}
        self._records.save_pool(replace(pool, status=status), replace(self._state, submissions=submissions))
