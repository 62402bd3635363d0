"""Sees one attempt of a managed job through. All that it needs is stored, so the next engine can take over."""

import time
from typing import Any

from core.engine.managed import diagnosis, outputs, policy
from core.engine.managed.attempt_handle import AttemptHandle
from core.engine.managed.cleanup import wind_up
from core.engine.managed.diagnosis import AttemptResult, AttemptState
from core.remote.concurrency import is_set_within
from skytui.model.managed import ManagedJob
from skytui.model.states import ClusterStatus, JobStatus

_RECHECK = 5


async def supervise_attempt(handle: AttemptHandle) -> ManagedJob:
    """Returns the job once it has ended, or needs another attempt."""
    records = handle.records
    if handle.attempt.outcome is None:
        ending = await _watch(handle)
        records.update_attempt(handle.id, {**ending._asdict(), **_usage(handle)}, awaits="")
    upshot = _decide(handle)
    if upshot.status is JobStatus.RECOVERING:
        records.update(handle.id, status=upshot.status, reason=upshot.reason)
    notes = await wind_up(handle, upshot.status)
    records.update_attempt(handle.id, _usage(handle) | {"hourly": 0.0})
    upshot, now = _decide(handle), time.time()  # It may have been cancelled meanwhile.
    status, of_outputs, folder = outputs.conclude(handle, upshot.status)
    return records.update_attempt(
        handle.id,
        {"ended_at": now},
        status=status,
        reason="; ".join(filter(None, (upshot.reason, *of_outputs, *notes))),
        output_folder=folder,
        stage=upshot.stage,
        **({"ended_at": now, "exit_code": handle.attempt.exit_code} if upshot.status.ended else {}),
    )


def _decide(handle: AttemptHandle) -> policy.Next:
    recovery = policy.recovery_of(handle.submission.request.tasks[handle.job.stage])
    return policy.decide(handle.job, recovery, handle.operation.failure)


async def _watch(handle: AttemptHandle) -> AttemptResult:
    confirmed, confirm_at = False, None
    with handle.listen() as changed:
        while True:
            changed.clear()
            state = _scene(handle, confirmed)
            _show(handle, state)
            if handle.job.cancelled_by and not (state.job and state.job.status is JobStatus.SUCCEEDED):
                return AttemptResult("cancelled", f"cancelled by {handle.job.cancelled_by}")
            if state.result_is_on_disk and await handle.start_again(waits_for_capacity=not state.may_be_cut_short):
                confirmed = False
                continue
            if ending := diagnosis.diagnose(state):
                return ending
            pause: float = _RECHECK
            if state.has_failed and (watcher := handle.watcher) and not confirmed:
                confirm_at = confirm_at or time.time() + _doubt(handle)
                if (pause := confirm_at - time.time()) <= 0:
                    await watcher.looked.wait()  # What we hold of its job may be from before this engine.
                    await watcher.refresh()
                    confirmed = True
                    continue
            await is_set_within(changed, pause)


def _scene(handle: AttemptHandle, confirmed: bool) -> AttemptState:
    cluster, watcher = handle.cluster, handle.watcher
    steady, shared = watcher is None or watcher.is_steady, False
    if cluster.shutdown and cluster.pool:
        ours = (cluster.launch_id, handle.attempt.operation_id)
        shared = any(job.operation_id not in ours for job in handle.engine.store.jobs(cluster.id))
    off_unseen = watcher is not None and watcher.off_unseen
    return AttemptState(
        cluster, handle.operation, handle.job_on_cluster, handle.loss, confirmed, steady, shared, off_unseen
    )


def _doubt(handle: AttemptHandle) -> float:
    """Seconds by which a preemption may end the program before the provider's listing shows it."""
    offer = handle.cluster.offer
    return handle.settings.provision.settle_time / 4 if offer and offer.spot else 0


def _show(handle: AttemptHandle, state: AttemptState) -> None:
    cluster, job, step = state.cluster, state.job, state.operation.current_step
    shown: dict[str, Any] = {"reason": ": ".join(filter(None, (step.name, step.detail))) if step else "", "awaits": ""}
    if step and step.awaits:
        shown = {"reason": step.detail, "awaits": step.awaits}
    if job and (state.has_failed or not job.status.ended):
        shown["reason"] = f"no contact: {cluster.reason}" if cluster.status is ClusterStatus.UNREACHABLE else job.reason
    if job and job.status in (JobStatus.SETTING_UP, JobStatus.RUNNING):
        shown["status"] = job.status
    usage, news = _usage(handle), {"job_id": job and job.id, "infra": cluster.infra}
    handle.records.update_attempt(
        handle.id, news | (usage if usage["hourly"] != handle.attempt.hourly else {}), **shown
    )


def _usage(handle: AttemptHandle) -> dict[str, Any]:
    cluster, now = handle.cluster, time.time()
    if not handle.job.pool:
        spent, uptime, hourly = cluster.cost(0, now), cluster.uptime(0, now), cluster.cost_per_hour
    elif job := handle.job_on_cluster:
        spent, uptime = job.cost(now), job.duration(now) or 0
        hourly = job.hourly if job.started_at and not job.ended_at else 0
    else:
        spent, uptime, hourly = 0, 0, 0
    return {"spent": spent, "uptime": uptime, "hourly": hourly, "counted_at": now}
