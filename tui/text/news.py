"""What the app says of records whose status is news."""

from collections.abc import Iterator, Sequence

from skytui import display
from skytui.model.cluster import Cluster
from skytui.model.job import Job
from skytui.model.managed import ManagedJob
from skytui.model.operation import Operation
from skytui.model.outputs import OutputStatus
from skytui.model.pool import WorkerPool
from skytui.model.states import ClusterStatus, JobStatus, WorkStatus
from skytui.model.volume import Volume, VolumeStatus
from tui.state.notices import Notice, Tone
from tui.state.records import Record, Records
from tui.text import managed_news


def about(news: Sequence[Record], records: Records, now: float) -> Iterator[Notice]:
    yield from filter(None, (_about_one(record, records, now) for record in news))
    yield from managed_news.about_batches([each for each in news if isinstance(each, ManagedJob)], records)


def _about_one(record: Record, records: Records, now: float) -> Notice | None:
    match record:
        case ManagedJob():
            return managed_news.about_job(record, now)
        case WorkerPool():
            return managed_news.about_pool(record)
        case Volume():
            return _about_volume(record)
        case _ if managed_news.is_routine(record, records):
            return None
        case Job():
            return _about_job(record, now)
        case Operation():
            return _about_operation(record, records)
    return _about_cluster(record, records)


def _about_volume(volume: Volume) -> Notice | None:
    """How its creation or deletion has ended."""
    if volume.failure:
        return Notice(f"Volume {volume.name}: {volume.failure}", "error", bell=True)
    if volume.status is VolumeStatus.DELETED:
        return Notice(f"Volume {volume.name} is {volume.reason.removesuffix('.')}.", "good")
    tone: Tone = "warning" if volume.status is VolumeStatus.NOT_READY else "good"
    return None if volume.is_changing else Notice(f"Volume {volume.name} is {volume.status}.", tone)


def _about_job(job: Job, now: float) -> Notice | None:
    if not job.status.ended:
        return None
    subject = f"Job {job.id}{f' ({job.name})' if job.name else ''} on {job.cluster}"
    if job.outputs and job.outputs.status.is_failure:
        return Notice(f"{subject} is {job.status}, but {job.outputs.reason}.", "error", bell=True)
    if job.outputs and job.outputs.status is OutputStatus.ARRIVED:
        tone: Tone = "good" if job.status is JobStatus.SUCCEEDED else "warning"
        return Notice(f"{subject} is {job.status}. Its outputs are in {job.outputs.folder}.", tone)
    if job.status is JobStatus.SUCCEEDED:
        return Notice(f"{subject} succeeded in {display.duration(job.duration(now) or 0)}.", "good", bell=True)
    if job.status is JobStatus.CANCELLED:
        return Notice(f"{subject} was cancelled.", bell=True)
    ending = {JobStatus.LOST: "was lost", JobStatus.FAILED_SETUP: "failed in setup"}.get(job.status, "failed")
    return Notice(f"{subject} {ending}{f': {job.reason}' if job.reason else '.'}", "error", bell=True)


_DONE = {"launch": "is up", "start": "is up again", "stop": "is stopped", "down": "is torn down"}
_FAILED = {"down": "Teardown of", "exec": "Exec on", "cancel": "Cancelling on", "cp": "The copy for"}


def _about_operation(operation: Operation, records: Records) -> Notice | None:
    if operation.kind == "download":  # Its job says how it went, once, however often it is tried.
        return None
    if operation.status is WorkStatus.FAILED:
        why = str(operation.failure or "")
        subject = _FAILED.get(operation.kind, f"{operation.kind.capitalize()} of")
        return Notice(f"{subject} {operation.cluster} failed. {why}", "error", bell=True)
    if operation.status is WorkStatus.SUCCEEDED and operation.kind == "autostop":
        return _about_timer(records.clusters.get(operation.cluster_id))
    if operation.status is WorkStatus.SUCCEEDED and operation.kind in _DONE:
        came_up = operation.kind in ("launch", "start")
        cluster = records.clusters.get(operation.cluster_id)
        reason = cluster.reason if cluster and not came_up else ""
        if reason.startswith(_DONE[operation.kind].removeprefix("is ")):  # "stopped by ada"
            return Notice(f"{operation.cluster} was {reason}.", "good")
        why = f" ({reason})" if reason else ""
        return Notice(f"{operation.cluster} {_DONE[operation.kind]}{why}.", "good", bell=came_up)
    return None


def _about_timer(cluster: Cluster | None) -> Notice | None:
    if cluster is None:
        return None
    if not (timer := cluster.autostop):
        return Notice(f"Autostop is off for {cluster.name}.", "good")
    fate = "torn down" if timer.down else "stopped"
    idle = display.minutes(timer.idle_minutes)
    return Notice(f"{cluster.name} will be {fate} once it has been idle for {idle}.", "good")


def _about_cluster(cluster: Cluster, records: Records) -> Notice | None:
    """Only what happened by itself: an operation tells of its own ending."""
    latest = records.latest_operation(cluster.id)
    if latest and (latest.ended_at is None or latest.ended_at >= cluster.status_at):
        return None
    text = f"{cluster.name} is {cluster.status}{f': {cluster.reason}' if cluster.reason else '.'}"
    if cluster.status in (ClusterStatus.UNREACHABLE, ClusterStatus.FAILED):
        return Notice(text, "error", bell=True)
    return Notice(text) if cluster.status in (ClusterStatus.STOPPED, ClusterStatus.TERMINATED) else None
