"""Takes managed jobs from attempt to attempt: into a queue, out of it, and to a shepherd."""

import asyncio
import functools
import logging
import time
from collections.abc import Callable, Iterable

from core.engine.context import EngineContext
from core.engine.managed import outputs, supervisor
from core.engine.managed.attempt_handle import AttemptHandle
from core.engine.managed.attempts import Starter
from core.engine.managed.callbacks import Callbacks
from core.engine.managed.records import Records
from core.engine.operations.runner import Runner
from core.engine.pools.controller import Pools
from skytui.model.errors import DiskFull, EngineError, InvalidFile, SkytuiError
from skytui.model.managed import ManagedJob
from skytui.model.states import JobStatus

log = logging.getLogger(__name__)
_PAUSE_AFTER_FAULT = 10


class ManagedJobController:
    def __init__(self, engine: EngineContext, runner: Runner) -> None:
        self._engine = engine
        self._runner = runner
        self.records = Records(engine)
        self._starter = Starter(engine, runner, self.records)
        self.callbacks = Callbacks(engine, self.records)
        self.records.on_status = self.callbacks.announce
        self.pools = Pools(engine, runner, self.records, self._starter, self._begin)
        self._supervisors: dict[int, asyncio.Task[None]] = {}

    @property
    def busy(self) -> bool:
        return bool(self.records.jobs or self.records.pools or self.callbacks.latest)

    def resume(self) -> None:
        self.pools.resume()
        jobs = list(self.records.jobs.values())
        for job in filter(_has_attempt, jobs):
            if not job.pool:
                self._engine.launch_limiter.resume(job.id)
            self._supervise(job.id)
        self.queue([job for job in jobs if not _has_attempt(job)])
        self.records.submissions.collect()

    def close(self) -> None:
        self.pools.close()
        for task in self._supervisors.values():
            task.cancel()

    def queue(self, jobs: Iterable[ManagedJob]) -> None:
        latest = None
        for job in jobs:
            if job.pool:
                self.pools.queue(job)
            else:
                latest = job
                begin = functools.partial(self._begin, job.id, self._starter.on_new_cluster)
                self._engine.launch_limiter.queue(job.id, job.priority, begin)
        if latest:
            self._engine.launch_limiter.limits = self._engine.context(
                self.records.submission(latest.id).caller
            ).settings.jobs
        self._engine.launch_limiter.grant()

    def cancel(self, job_id: int, user: str) -> ManagedJob:
        job = self.records.find(job_id)
        if job.status.ended:
            return job
        if _has_attempt(job):
            return self.records.update(job_id, cancelled_by=job.cancelled_by or user)
        self.pools.withdraw(job)
        return self._end(job_id, JobStatus.CANCELLED, f"cancelled by {user}", cancelled_by=user)

    def _begin(self, job_id: int, start: Callable[[ManagedJob], None]) -> bool:
        job = self.records.jobs.get(job_id)
        if job is None:  # Cancelled while it waited.
            return False
        try:
            self._engine.store.require_saved()
            start(job)
        except DiskFull as error:
            self.records.update(job_id, reason=f"waiting for room: {error.message}")
            raise
        except InvalidFile as error:
            self.records.update(job_id, reason=f"waiting for the config to be mended: {error}")
            raise
        except SkytuiError as error:
            self._end(job_id, JobStatus.FAILED, str(error))
            return False
        except Exception as error:  # It has left its queue, and would be PENDING for ever or hold up those behind it.
            log.exception("Managed job %d could not begin", job_id)
            self._end(job_id, JobStatus.FAILED, str(EngineError.unexpected(error)))
            return False
        self._supervise(job_id)
        return True

    def _end(self, job_id: int, status: JobStatus, reason: str, cancelled_by: str = "") -> ManagedJob:
        folder = outputs.filled_folder(self._engine, self.records.jobs[job_id])
        return self.records.update(
            job_id, status=status, reason=reason, cancelled_by=cancelled_by, ended_at=time.time(), output_folder=folder
        )

    def _supervise(self, job_id: int) -> None:
        self._supervisors[job_id] = asyncio.create_task(self._see_through(job_id))

    async def _see_through(self, job_id: int) -> None:
        while True:
            try:
                job = await supervisor.supervise_attempt(
                    AttemptHandle(self._engine, self._runner, self.records, job_id)
                )
                break
            except Exception as error:  # A full disk, say. Its machines must not be left to themselves.
                log.error("Managed job %d is held up: %s", job_id, error, exc_info=not isinstance(error, EngineError))
                await asyncio.sleep(_PAUSE_AFTER_FAULT)
        del self._supervisors[job_id]
        self._engine.launch_limiter.leave(job_id)
        self.pools.release(job)
        self.queue([] if job.status.ended else [job])


def _has_attempt(job: ManagedJob) -> bool:
    return bool(job.attempts) and job.attempts[-1].ended_at is None
