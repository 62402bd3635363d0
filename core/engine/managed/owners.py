"""Presents managed jobs and pools as owners, which keep their buckets and volumes in use between clusters."""

from collections.abc import Iterator

from core.engine.managed.records import ManagedRecords
from core.engine.managed.submissions import Submission
from core.engine.state.owners import Owner
from skytui.model.cluster import Cluster
from skytui.model.managed import ManagedJob, WorkerPool


class ManagedOwners:
    def __init__(self, records: ManagedRecords) -> None:
        self._records = records

    def all(self) -> list[Owner]:
        return [*map(_of_job, self._records.jobs.values()), *map(_of_pool, self._records.pools.values())]

    def find(self, owner_id: str) -> Owner | None:
        kind, _, key = owner_id.partition("/")
        if kind == "job" and (job := self._records.jobs.get(int(key))):
            return _of_job(job)
        return next((owner for owner in map(_of_pool, self._records.pools.values()) if owner.id == owner_id), None)

    def of_cluster(self, cluster: Cluster) -> Owner | None:
        job, pool = self._records.jobs.get(cluster.managed_job or 0), self._records.pools.get(cluster.pool or "")
        return _of_job(job) if job else _of_pool(pool) if pool else None

    def mounting(self, volume: str) -> Iterator[Owner]:
        def mounts(submission: Submission) -> bool:
            return any(mount.name == volume for task in submission.request.tasks for mount in task.volumes.values())

        records = self._records
        yield from (_of_job(job) for job in records.jobs.values() if mounts(records.submission(job.id)))
        for name, state in records.pool_states.items():
            if any(mounts(records.submissions.get(each)) for each in state.submissions.values()):
                yield _of_pool(records.pools[name])


def _of_job(job: ManagedJob) -> Owner:
    return Owner(f"job/{job.id}", f"managed job {job.id}", batch=str(job.id - job.rank))


def _of_pool(pool: WorkerPool) -> Owner:
    return Owner(f"pool/{pool.name}/{pool.created_at}", f"pool {pool.name}")  # A later pool may have the same name.
