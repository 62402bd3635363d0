"""After an attempt has its outcome: ends its job, fetches its outputs, and lets go of its machines."""

import asyncio
import errno
import functools
import os
import time

from core.engine.managed import outputs
from core.engine.managed.grip import Grip
from skytui import budgets, display
from skytui.model.errors import DiskFull, Failure, Unreachable
from skytui.model.requests import CopyRequest
from skytui.model.resources import Autostop
from skytui.model.states import ClusterStatus, JobStatus

_PAUSE = 5
_LONGEST_PAUSE = 60


async def wind_up(grip: Grip, status: JobStatus) -> list[str]:
    """`status` is what the job is about to have. Returns what the user should know."""
    outcome, request, pool = grip.attempt.outcome, grip.submission.request, grip.job.pool
    wants_outputs = bool(request.outputs and grip.attempt.job_id and status is not JobStatus.RECOVERING)
    if outcome == "cancelled" and (pool or wants_outputs):
        await _cancel(grip)
    notes, whole = await _download(grip, final=status.ended) if wants_outputs else ([], True)
    cluster = grip.cluster
    if pool:
        if outcome == "lost" and not (_never_reached_a_healthy_worker(grip) or _is_over_on_a_restarted_worker(grip)):
            await _tear_down(grip, to_the_end=not status.ended)
    elif (outcome == "unseen" or not whole) and cluster.can_stop and cluster.id in grip.bench.clusters.live:
        await grip.operate("stop", reason=f"kept for what job {grip.id} left on it")
        notes.append(f"cluster {cluster.name} is kept, stopped")
    elif status in (JobStatus.FAILED, JobStatus.FAILED_SETUP) and await _keep(grip, request.keep_failed_minutes):
        notes.append(f"cluster {cluster.name} is kept for {display.minutes(request.keep_failed_minutes)}")
    else:
        await _tear_down(grip, to_the_end=not status.ended)
    return notes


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


async def _download(grip: Grip, *, final: bool) -> tuple[list[str], bool]:
    """Also whether nothing is left on the machines that could still be fetched."""
    await _start_if_stopped(grip)
    if not grip.is_alive:
        return [f"its outputs were not downloaded: {grip.cluster.reason}"], False
    grip.say("downloading its outputs")
    notes, whole = await outputs.download(
        grip.job, grip.submission.request.outputs, functools.partial(_fetch, grip), final=final
    )
    # A new engine may hear of the job's end just before it hears that the timer has stopped the machine.
    if not whole and await _start_if_stopped(grip):
        return await _download(grip, final=final)
    return notes, whole


async def _start_if_stopped(grip: Grip) -> bool:
    """Returns whether it tried, which it does only once."""

    def is_stopping() -> bool:
        return grip.cluster.status is ClusterStatus.STOPPING or bool(grip.runner.runs_on(grip.cluster.id, ["stop"]))

    await grip.until(lambda: not is_stopping())
    is_off = grip.cluster.status in (ClusterStatus.STOPPED, ClusterStatus.LAUNCHING)
    return is_off and bool(grip.cluster.shutdown or not grip.job.pool) and await grip.start_again()


async def _fetch(grip: Grip, copy: CopyRequest) -> Failure | None:
    """Our own lost connection or full disk is no reason to give up what only that machine has."""
    waited_for_room: float = 0
    while True:
        failure = (await grip.operate("cp", copy=copy)).failure
        if not (failure and grip.is_alive) or grip.loss or grip.job.cancelled_by:
            return failure
        pause: float = _PAUSE
        if _is_for_lack_of_room(failure) and waited_for_room < grip.settings.provision.provider_timeout:
            pause = min(_LONGEST_PAUSE, 1 + waited_for_room)  # Each try may download most of a large file.
            waited_for_room += pause
        elif not isinstance(failure.to_error(), Unreachable):
            return failure
        grip.say(f"downloading its outputs: {failure.message}")
        await asyncio.sleep(pause)
        if not grip.is_alive:
            return failure


def _is_for_lack_of_room(failure: Failure) -> bool:
    """In the home, or wherever the outputs go."""
    causes = map(os.strerror, (errno.ENOSPC, errno.EDQUOT))
    return isinstance(failure.to_error(), DiskFull) or any(cause in failure.message for cause in causes)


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
        grip.submit(
            "down",
            reason=f"job {grip.id}: {attempt.reason or attempt.outcome}",
            cause="provider" if attempt.outcome == "lost" else "user",
            since=time.time() if placement.all_off else None,
        )
    if to_the_end and placement.access and placement.all_off and not cluster.volumes:
        return
    if not to_the_end:
        grip.say(f"{attempt.outcome}; tearing down its machines")
    await grip.until(lambda: not grip.runner.runs_on(cluster.id, ["down"]))
    if to_the_end and cluster.id in live:
        grip.say(f"waiting for cluster {cluster.name} to be torn down")
        await grip.until(lambda: cluster.id not in live or bool(grip.job.cancelled_by))
