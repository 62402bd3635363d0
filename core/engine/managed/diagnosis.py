"""Tells how an attempt has ended: a lost machine from a failed program, and both from a lost connection."""

from typing import NamedTuple

from skytui.model.cluster import Cluster, Culprit
from skytui.model.errors import NothingFits, ProviderError, Unreachable
from skytui.model.job import Job
from skytui.model.managed import Outcome
from skytui.model.operation import Operation
from skytui.model.states import ClusterStatus, JobStatus, WorkStatus

_LONGEST_SHUTDOWN = 120  # Seconds from the signal that ends a job until its machine is off.


class Scene(NamedTuple):
    cluster: Cluster
    operation: Operation
    job: Job | None
    loss: str = ""  # The provider's word that a node is no longer running, or else that it has been silent too long.
    confirmed: bool = False  # The provider has been asked since the job or the operation failed.
    steady: bool = True  # Every node answers, and none is shutting down.
    shared: bool = False  # Other jobs have run on its machines, and may be what turned them off.
    off_unseen: bool = False  # Its head may have powered off while no engine listened, and its disk cannot be asked.

    @property
    def has_failed(self) -> bool:
        """Perhaps only because a machine has gone, which the provider has to say."""
        failures = (JobStatus.FAILED, JobStatus.FAILED_SETUP, JobStatus.LOST)
        # A job that the node has goes on, even if its submission got no answer.
        return self.job.status in failures if self.job else self.operation.status is WorkStatus.FAILED

    @property
    def result_is_on_disk(self) -> bool:
        """Return whether the machines may have stopped after the job had ended, and before an engine heard of that."""
        cause, shutdown = self.cluster.cause, self.cluster.shutdown
        may_know = cause in ("timer", "unknown") or (cause == "provider" and shutdown is not None and shutdown.ask_disk)
        is_unseen = self.job is not None and self.job.status is JobStatus.LOST
        return self.cluster.status is ClusterStatus.STOPPED and may_know and is_unseen

    @property
    def may_be_cut_short(self) -> bool:
        """Return whether its machine may have been taken from it, so that a recovery is as good as its disk."""
        return self.cluster.shutdown is not None and self.cluster.shutdown.by != "guest"


class Ending(NamedTuple):
    outcome: Outcome
    reason: str
    exit_code: int | None = None
    unexplained: bool = False
    lost_to: Culprit | None = None


def diagnose(scene: Scene) -> Ending | None:
    """None while it goes on, or while nobody can tell."""
    cluster, operation, job = scene.cluster, scene.operation, scene.job
    if job and job.status is JobStatus.SUCCEEDED:
        return Ending("succeeded", "", 0)
    if cluster.cause:
        return _ended_with_its_cluster(scene)
    if scene.loss or _has_powered_off_for_good(scene):
        return _lost_a_node(scene)
    if job and job.status is JobStatus.CANCELLED:
        return Ending("cancelled" if job.reason.startswith("cancelled by") else "timer", job.reason)
    if operation.failure and operation.status is WorkStatus.INTERRUPTED:
        return Ending("cancelled", operation.failure.message)
    if operation.failure and cluster.status not in (ClusterStatus.UP, ClusterStatus.UNREACHABLE):
        error = operation.failure.to_error()
        if cluster.status is ClusterStatus.TERMINATING:  # Its provider went out of reach, with machines made.
            return Ending("lost", str(error))
        return Ending("no resource" if isinstance(error, NothingFits | ProviderError) else "not launched", str(error))
    if cluster.status in (ClusterStatus.STOPPED, ClusterStatus.FAILED):
        return _did_not_start_again(scene)
    if scene.has_failed and scene.confirmed:
        return _failed(scene)
    if operation.status is WorkStatus.SUCCEEDED and job is None:
        return Ending("succeeded", "", 0)  # A task with nothing to run.
    return None


def _has_powered_off_for_good(scene: Scene) -> bool:
    """A machine that cannot stop may be listed as running, and billed, however long it has been off."""
    is_silent = scene.cluster.status is ClusterStatus.UNREACHABLE and not scene.steady
    return bool(scene.job and scene.job.powers_off) and is_silent and not scene.cluster.can_stop


def _lost_a_node(scene: Scene) -> Ending:
    if scene.off_unseen and scene.job and not scene.job.powers_off:
        return Ending("unseen", f"it may have ended and powered its machine off while no engine ran: {scene.loss}")
    return _lost(scene, scene.loss)._replace(unexplained=scene.cluster.shutdown is None)


def _ended_with_its_cluster(scene: Scene) -> Ending | None:
    cluster, job = scene.cluster, scene.job
    if cluster.cause == "provider":
        is_about_to_be_asked = (
            cluster.status is ClusterStatus.STOPPING and cluster.shutdown and cluster.shutdown.ask_disk
        )
        return None if is_about_to_be_asked else _lost(scene, cluster.reason)
    if cluster.cause == "user":
        return Ending("cancelled", f"its cluster was {cluster.reason}")
    if cluster.status not in (ClusterStatus.STOPPED, ClusterStatus.TERMINATED) and not (job and job.status.ended):
        return None  # Its last news is being collected.
    if job is None:
        return Ending("lost", cluster.reason)  # It has not run, so this is no rerun.
    if job.status is JobStatus.LOST:
        return Ending("unseen", f"its machines ended ({cluster.reason}) before an engine saw its result")
    return Ending("timer", job.reason) if job.status is JobStatus.CANCELLED else _failure_of(job)


def _did_not_start_again(scene: Scene) -> Ending:
    if scene.cluster.shutdown and scene.may_be_cut_short:
        return _lost(scene, scene.cluster.shutdown.reason)
    return Ending("unseen", f"its result is on machines that do not start: {scene.cluster.reason}")


def _failed(scene: Scene) -> Ending | None:
    is_healthy, shutdown = scene.cluster.status is ClusterStatus.UP and scene.steady, scene.cluster.shutdown
    if shutdown and (is_healthy or not shutdown.ask_disk) and not _ended_before_the_shutdown(scene):
        return _lost(scene, shutdown.reason)
    return _failed_on_healthy_machines(scene) if is_healthy else None


def _lost(scene: Scene, reason: str) -> Ending:
    """Return the ending of an attempt whose machine went off under it. One that did that itself is not run again."""
    job, by = scene.job, scene.cluster.shutdown.by if scene.cluster.shutdown else "other"
    has_asked = job is not None and job.powers_off and by != "preemption"
    if job and (has_asked or not scene.shared):
        if (has_asked or by in ("guest", "guest or host")) and job.exit_code is not None:
            return _failure_of(job)
        if has_asked or by == "guest":
            fix = "skytui ends a managed job's machines by itself, so leave out the power-off"
            return Ending("powered off", f"its machine was powered off from inside before it had an exit code: {fix}")
    return Ending("lost", reason, lost_to=by)


def _ended_before_the_shutdown(scene: Scene) -> bool:
    """The idle timer powers a machine off too, but only some time after its job has ended."""
    cluster, job = scene.cluster, scene.job
    went_off = max((period.end or 0 for period in cluster.periods if not period.stopped), default=0)
    gap = min(_LONGEST_SHUTDOWN, cluster.autostop.idle_minutes * 60) if cluster.autostop else _LONGEST_SHUTDOWN
    return bool(job and job.ended_at and job.ended_at + gap < went_off)


def _failed_on_healthy_machines(scene: Scene) -> Ending | None:
    failure, job = scene.operation.failure, scene.job
    if job and job.exit_code is not None:
        return _failure_of(job)
    if failure and not (job and job.started_at):
        error = failure.to_error()
        return Ending("lost" if isinstance(error, Unreachable) else "not launched", str(error))
    assert job
    if job.powers_off:
        return _lost(scene, job.reason)
    return Ending("lost", job.reason, unexplained=True) if job.status is JobStatus.LOST else _failure_of(job)


def _failure_of(job: Job) -> Ending:
    return Ending("failed setup" if job.status is JobStatus.FAILED_SETUP else "failed", job.reason, job.exit_code)
