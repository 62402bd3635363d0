"""Notices for managed jobs and pools, which take the place of those for their attempts and workers."""

from collections import Counter
from collections.abc import Iterator, Sequence

from skytui import display
from skytui.model.cluster import Cluster
from skytui.model.job import Job
from skytui.model.managed import ManagedJob
from skytui.model.operation import Operation
from skytui.model.pool import PoolStatus, WorkerPool
from skytui.model.states import ClusterStatus, JobStatus, WorkStatus
from tui.state.notices import Notice
from tui.state.records import Records
from tui.text import managed_wording

_ENDINGS = {
    JobStatus.LOST: "was lost",
    JobStatus.FAILED_SETUP: "failed in setup",
    JobStatus.FAILED_NO_RESOURCE: "found no machines",
    JobStatus.CANCELLED: "was cancelled",
}
_UNREMARKABLE = (JobStatus.SUCCEEDED, JobStatus.CANCELLED)


def about_job(job: ManagedJob, now: float) -> Notice | None:
    timed_out = job.attempts and job.attempts[-1].outcome == "timer"
    if job.batch > 1 and job.status in _UNREMARKABLE and not timed_out:
        return None  # The notice of its batch tells.
    subject = f"Managed job {job.id}{f' ({job.name})' if job.name else ''}"
    if job.status is JobStatus.RECOVERING:
        index = max(index for index, attempt in enumerate(job.attempts) if attempt.outcome)
        return Notice(
            f"{subject} is recovering. {managed_wording.attempt_ending(index, job.attempts[index])}", "warning"
        )
    if job.status is JobStatus.SUCCEEDED:
        text = f"{subject} succeeded in {display.duration(job.duration(now) or 0)}"
        return Notice(f"{text}; {job.reason}." if job.reason else f"{text}.", "warning" if job.reason else "good", True)
    ending, why = _ENDINGS.get(job.status, "failed"), job.reason.removesuffix(".")
    text = f"was {why}" if why.startswith("cancelled by") else f"{ending}: {why}" if why else ending
    return Notice(f"{subject} {text}.", "info" if job.status is JobStatus.CANCELLED else "error", bell=True)


def about_batches(jobs: Sequence[ManagedJob], records: Records) -> Iterator[Notice]:
    """One notice for all that were submitted together, once the last of them has ended."""
    ended = (job for job in jobs if job.batch > 1 and job.status.ended)
    batches = dict.fromkeys(range(job.id - job.rank, job.id - job.rank + job.batch) for job in ended)
    return filter(None, (_about_batch(ids, records) for ids in batches))


def _about_batch(ids: range, records: Records) -> Notice | None:
    if not all(job_id in records.managed and records.managed[job_id].status.ended for job_id in reversed(ids)):
        return None
    counts = Counter(records.managed[job_id].status for job_id in ids)
    tally = ", ".join(f"{count:,} {status}" for status, count in counts.most_common())
    text = f"Managed jobs {ids[0]} to {ids[-1]} have ended: {tally}."
    if counts.keys() - _UNREMARKABLE:
        return Notice(text, "error", bell=True)
    return Notice(text, "info" if JobStatus.CANCELLED in counts else "good", bell=True)


def about_pool(pool: WorkerPool) -> Notice | None:
    if pool.status is PoolStatus.FAILED:
        return Notice(f"Pool {pool.name} starts no more workers: {pool.reason}", "error", bell=True)
    if pool.status is PoolStatus.ENDED:
        return Notice(f"Pool {pool.name} is torn down.", "good")
    return Notice(f"Pool {pool.name} is ready.", "good") if pool.status is PoolStatus.READY else None


def is_routine(record: Cluster | Job | Operation, records: Records) -> bool:
    """Whether it is the engine's own work for a managed job or a pool. What may go on billing never is."""
    cluster = record if isinstance(record, Cluster) else records.clusters.get(record.cluster_id)
    if cluster is None or not (cluster.managed_job or cluster.pool):
        return False
    if isinstance(record, Job):
        return record.operation_id in records.attempts or record.operation_id == cluster.launch_id
    job = records.managed.get(cluster.managed_job or 0)
    ended_at = job.ended_at if job else None
    if isinstance(record, Cluster):
        is_over = record.status in (ClusterStatus.STOPPED, ClusterStatus.TERMINATED)
        return is_over and not (ended_at and ended_at < record.status_at)
    if record.kind in ("stop", "down") and record.status is WorkStatus.FAILED:
        return False
    if record.kind == "exec":
        return record.id in records.attempts
    return record.kind in ("cp", "download") or not (ended_at and ended_at < record.created_at)
