"""Ties a managed job's outputs to its attempts, whose jobs download them as any other job does."""

import os

from msgspec.structs import replace

from core.engine.context import Workbench
from core.engine.managed import policy
from core.engine.managed.attempt_handle import Grip
from core.engine.outputs import planning as output_planning
from core.engine.outputs import records
from skytui.model.job import Outputs, OutputStatus
from skytui.model.managed import ManagedJob, ManagedRequest
from skytui.model.states import ClusterStatus, JobStatus


def for_attempt(bench: Workbench, job: ManagedJob, request: ManagedRequest) -> Outputs | None:
    """Describe the outputs of the next attempt. All the tasks of a pipeline share one folder, and any may write one."""
    if not (request.outputs and job.output_folder):
        return None
    wanted = tuple(dict.fromkeys(request.outputs))
    earlier = [outputs for outputs in _of_attempts(bench, job) if outputs.created]
    has_run = any(each.job_id and each.stage == job.stage for each in job.attempts)
    # An older version has downloaded for the earlier tasks without recording what arrived.
    unrecorded = job.stage > 0 and not _of_attempts(bench, job) and os.path.isdir(job.output_folder)
    is_last = job.stage + 1 == len(job.stages) and not unrecorded
    return Outputs(
        paths=wanted,
        folder=earlier[-1].folder if earlier else job.output_folder,
        created=bool(earlier) or unrecorded,
        optional=tuple(path for path in wanted if not is_last or any(path not in each.absent for each in earlier)),
        since=job.attempts[0].started_at if has_run else None,
        managed_job=job.id,
        deferred=True,
    )


def settle(grip: Grip, *, wanted: bool) -> bool:
    """Let the latest attempt's download begin, or call it off. Return whether there is one to wait for."""
    job, request = grip.job_on_cluster, grip.submission.request
    is_going = grip.cluster.status in (ClusterStatus.TERMINATING, ClusterStatus.TERMINATED)
    # An older version has submitted a job that has no outputs of its own, and may have downloaded them too.
    is_unrecorded = job and not job.outputs and not (is_going and filled_folder(grip.bench, grip.job))
    if job and is_unrecorded and (legacy := for_attempt(grip.bench, grip.job, request)):
        filled = tuple(output_planning.expand(legacy.paths, request.tasks[grip.job.stage], policy.variables(grip.job)))
        optional = filled if legacy.optional else ()
        records.expect(grip.bench, job, replace(legacy, paths=filled, optional=optional, unrecorded=True))
    if not (job and (outputs := latest(grip)) and outputs.status in records.COLLECTABLE):
        return False
    if wanted:
        records.update(grip.bench, job, deferred=False, status=OutputStatus.WAITING, reason="")
    else:
        records.update(grip.bench, job, deferred=False, status=OutputStatus.NONE, reason="")
    return wanted


def latest(grip: Grip) -> Outputs | None:
    job = grip.job_on_cluster
    return job.outputs if job else None


def conclude(grip: Grip, status: JobStatus) -> tuple[JobStatus, list[str], str | None]:
    """Return the job's status, what to say of its outputs, and their folder. Without its outputs, a job has failed."""
    job, every = grip.job, _of_attempts(grip.bench, grip.job)
    folder = filled_folder(grip.bench, job)
    if not status.ended:
        return status, [], folder or job.output_folder
    notes = [
        f"its outputs were not downloaded: {grip.cluster.reason}"
        if each.status is OutputStatus.WAITING
        else each.reason
        for each in every
    ]
    failed = any(each.status.is_failure or each.status is OutputStatus.WAITING for each in every)
    return JobStatus.FAILED if failed and status is JobStatus.SUCCEEDED else status, notes, folder


def filled_folder(bench: Workbench, job: ManagedJob) -> str | None:
    every = _of_attempts(bench, job) if job.output_folder else []
    has_run = any(attempt.job_id for attempt in job.attempts)
    if not every and job.output_folder and has_run and os.path.isdir(job.output_folder):
        return job.output_folder  # An older version has filled it.
    return next((outputs.folder for outputs in reversed(every) if outputs.created), None)


def _of_attempts(bench: Workbench, job: ManagedJob) -> list[Outputs]:
    ids = ((each.cluster_id, each.job_id or _job_id(bench, each.operation_id)) for each in job.attempts)
    jobs = (bench.jobs.get(cluster_id, job_id) for cluster_id, job_id in ids if job_id)
    return [each.outputs for each in jobs if each and each.outputs]


def _job_id(bench: Workbench, operation_id: str) -> int | None:
    operation = bench.store.operation(operation_id)
    return operation.job_id if operation else None
