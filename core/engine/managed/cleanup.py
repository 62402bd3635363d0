"""After an attempt has its outcome: ends its job, fetches its outputs, and lets go of its machines."""

import asyncio
import time

from core.engine.managed import outputs
from core.engine.managed.attempt_handle import Grip
from core.engine.monitor import firewalls
from core.engine.outputs.records import COLLECTABLE, has_results
from skytui import budgets, display
from skytui.model.job import OutputStatus
from skytui.model.resources import Autostop
from skytui.model.states import ClusterStatus, JobStatus

_PAUSE = 5
_GOING = (ClusterStatus.TERMINATING, ClusterStatus.TERMINATED)


async def wind_up(grip: Grip, status: JobStatus) -> list[str]:
    """Let go of the machines of a job that is about to have this status. Return what the user should know of them."""
    outcome, request, pool = grip.attempt.outcome, grip.submission.request, grip.job.pool
    wants_outputs = outputs.settle(grip, wanted=status is not JobStatus.RECOVERING)
    if outcome == "cancelled" and (pool or wants_outputs):
        await _cancel(grip)
    if wants_outputs:
        await _await_outputs(grip)
    cluster = grip.cluster
    is_incomplete = outcome == "unseen" or cluster.awaited or cluster.unsaved
    if pool:
        await firewalls.undo_job(grip.bench, cluster.id, request.tasks[grip.attempt.stage])
        if outcome == "lost" and not (_never_reached_a_healthy_worker(grip) or _is_over_on_a_restarted_worker(grip)):
            await _tear_down(grip, to_the_end=not status.ended)
        return []
    if is_incomplete and cluster.can_stop and cluster.status not in _GOING and status is not JobStatus.RECOVERING:
        await grip.operate("stop", reason=f"kept for what job {grip.id} left on it")
    elif status in (JobStatus.FAILED, JobStatus.FAILED_SETUP) and await _keep(grip, request.keep_failed_minutes):
        return [f"cluster {cluster.name} is kept for {display.minutes(request.keep_failed_minutes)}"]
    else:
        await _tear_down(grip, to_the_end=not status.ended)
    if grip.cluster.status in _GOING:
        return []
    state = "stopped" if cluster.can_stop else f"for {display.minutes(grip.settings.jobs.keep_hours * 60)} at most"
    return [f"cluster {cluster.name} is kept, {state}"]


def _never_reached_a_healthy_worker(grip: Grip) -> bool:
    job = grip.job_on_cluster
    return grip.cluster.status is ClusterStatus.UP and not grip.loss and not (job and job.started_at)


def _is_over_on_a_restarted_worker(grip: Grip) -> bool:
    """Other jobs may still be reading its disk. The pool replaces it after them."""
    cluster = grip.cluster
    return cluster.status is ClusterStatus.UP and not grip.loss and bool(cluster.shutdown and cluster.shutdown.ask_disk)


async def _cancel(grip: Grip) -> None:
    """On a worker it has to be confirmed. A cluster of the job's own is ended anyway."""
    if run := grip.runner.open.get(grip.operation.id):
        grip.runner.interrupt(run, grip.attempt.reason)
    while (job := grip.job_on_cluster) and not job.status.ended and grip.is_alive:
        grip.say("being cancelled")
        if (await grip.operate("cancel", job_ids=(job.id,))).failure:
            if not grip.job.pool:
                return
            await asyncio.sleep(_PAUSE)


async def _await_outputs(grip: Grip) -> None:
    """Wait for the download, which the collector starts, for as long as it can succeed."""

    def is_over() -> bool:
        job, waiting = grip.job_on_cluster, outputs.latest(grip)
        if not (job and waiting and waiting.status is OutputStatus.WAITING):
            return True
        grip.say(waiting.reason or "downloading its outputs")
        is_stuck = waiting.reason and (grip.loss or grip.job.cancelled_by)
        return bool(is_stuck or not job.status.ended or not grip.is_alive)

    # A new engine may hear of the job's end just before it hears that the timer has stopped the machine.
    while True:
        await grip.until(is_over)
        waiting = outputs.latest(grip)
        if grip.is_alive or not (waiting and waiting.status in COLLECTABLE and await _start_if_stopped(grip)):
            return
        outputs.settle(grip, wanted=True)


async def _start_if_stopped(grip: Grip) -> bool:
    """Returns whether it tried, which it does only once."""

    def is_stopping() -> bool:
        return grip.cluster.status is ClusterStatus.STOPPING or bool(grip.runner.runs_on(grip.cluster.id, ["stop"]))

    await grip.until(lambda: not is_stopping())
    is_off = grip.cluster.status in (ClusterStatus.STOPPED, ClusterStatus.LAUNCHING)
    by_timer = grip.cluster.cause in ("timer", "unknown")
    return is_off and bool(grip.cluster.shutdown or by_timer or not grip.job.pool) and await grip.start_again()


async def _keep(grip: Grip, minutes: float) -> bool:
    if budgets.exhausted(grip.cluster, time.time()):
        return False
    timer = Autostop(idle_minutes=minutes, down=True)
    return bool(minutes) and grip.is_alive and not (await grip.operate("autostop", autostop=timer)).failure


async def _tear_down(grip: Grip, *, to_the_end: bool) -> None:
    """Another attempt may begin only once this one cannot be running, and has let go of its volumes."""
    cluster, attempt, live = grip.cluster, grip.attempt, grip.bench.clusters.live
    if cluster.id not in live:
        return
    placement = grip.bench.clusters.placements[cluster.id]
    if cluster.status is not ClusterStatus.TERMINATING:
        # The next attempt writes anew what a lost one had not flushed, and a late upload would replace that.
        is_lost = attempt.outcome in ("lost", "powered off") and not has_results(grip.bench, cluster.id)
        is_off = attempt.outcome == "powered off" and cluster.status is ClusterStatus.UNREACHABLE
        grip.submit(
            "down",
            reason=f"job {grip.id}: {attempt.reason or attempt.outcome}",
            cause="provider" if attempt.outcome == "lost" or is_off else "user",
            since=time.time() if placement.all_off else None,
            keeps="nothing" if is_lost else "everything",
        )
    if to_the_end and placement.access and placement.all_off and not cluster.volumes:
        return
    if not to_the_end:
        grip.say(f"{attempt.outcome}; tearing down its machines")
    await grip.until(lambda: not grip.runner.runs_on(cluster.id, ["down"]))
    if to_the_end and cluster.id in live:
        grip.say(f"waiting for cluster {cluster.name} to be torn down")
        ending = (ClusterStatus.TERMINATING, ClusterStatus.STOPPING)
        await grip.until(lambda: grip.cluster.status not in ending or bool(grip.job.cancelled_by))
