"""Reads and writes the records of managed jobs and pools."""

from collections.abc import Sequence
from typing import TypeVar

from msgspec import Struct
from sqlalchemy import bindparam, func, insert, select

from core.store import tables
from core.store.records import Store
from core.store.rows import encode, upsert
from skytui.model.managed import ManagedJob, WorkerPool

T = TypeVar("T")
_JOBS = tables.managed_jobs.c
_ADD_JOB = insert(tables.managed_jobs)
_SAVE_JOB = tables.managed_jobs.update().where(_JOBS.id == bindparam("job"))
_SAVE_POOL = upsert(tables.pools)


class ManagedStore:
    def __init__(self, store: Store) -> None:
        self._store = store

    def add_submission(self, submission_id: str, submission: Struct) -> None:
        self._store.run(insert(tables.submissions), id=submission_id, record=encode(submission))

    def submission(self, submission_id: str, record_type: type[T]) -> T:
        table = tables.submissions.c
        return self._store.records(select(table.record).where(table.id == submission_id), record_type)[0]

    def submission_id(self, job_id: int) -> str:
        return str(self._store.run(select(_JOBS.submission_id).where(_JOBS.id == job_id))[0][0])

    def add_jobs(self, jobs: Sequence[ManagedJob], submission_id: str) -> None:
        shared = {"submission_id": submission_id, "ended": False}
        self._store.run_with(_ADD_JOB, [{"id": job.id, "record": encode(job), **shared} for job in jobs])

    def save_job(self, job: ManagedJob) -> None:
        self._store.run(_SAVE_JOB, job=job.id, ended=job.status.ended, record=encode(job))

    def job(self, job_id: int) -> ManagedJob | None:
        query = select(_JOBS.record).where(_JOBS.id == job_id)
        return next(iter(self._store.records(query, ManagedJob)), None) if job_id.bit_length() < 63 else None

    def last_job_id(self) -> int:
        return int(self._store.run(select(func.max(_JOBS.id)))[0][0] or 0)

    def open_jobs(self) -> list[tuple[ManagedJob, str]]:
        as_json = '"' + _JOBS.submission_id + '"'
        query = select(_JOBS.record, as_json).where(~_JOBS.ended).order_by(_JOBS.id)
        return self._store.pairs(query, ManagedJob, str)

    def jobs_before(self, job_id: int | None, limit: int | None) -> list[ManagedJob]:
        """Newest first."""
        query = select(_JOBS.record).order_by(_JOBS.id.desc()).limit(limit)
        return self._store.records(query if job_id is None else query.where(_JOBS.id < job_id), ManagedJob)

    def save_pool(self, pool: WorkerPool, charter: Struct) -> None:
        self._store.run(_SAVE_POOL, name=pool.name, record=encode(pool), charter=encode(charter))

    def delete_pool(self, name: str) -> None:
        self._store.run(tables.pools.delete().where(tables.pools.c.name == name))

    def pools(self, charter_type: type[T]) -> list[tuple[WorkerPool, T]]:
        query = select(tables.pools.c.record, tables.pools.c.charter)
        return self._store.pairs(query, WorkerPool, charter_type)
