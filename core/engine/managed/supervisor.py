"""Sees one attempt of a managed job through. All that it needs is stored, so the next engine can take over."""

import time
from typing import Any

from core.engine.managed import diagnosis, outputs, policy
from core.engine.managed.attempt_handle import Grip
from core.engine.managed.cleanup import wind_up
from core.engine.managed.diagnosis import Ending, Scene
from core.remote.concurrency import is_set_within
from skytui.model.errors import DiskFull
from skytui.model.managed import ManagedJob
from skytui.model.states import ClusterStatus, JobStatus

_RECHECK = 5


async def see_through(grip: Grip) -> ManagedJob:
    """Returns the job once it has ended, or needs another attempt."""
    records = grip.records
    if grip.attempt.outcome is None:
        ending = await _watch(grip)
        records.update_attempt(grip.id, {**ending._asdict(), **_usage(grip)}, awaits="")
    upshot = _decide(grip)
    if upshot.status is JobStatus.RECOVERING:
        records.update(grip.id, status=upshot.status, reason=upshot.reason)
    notes = await wind_up(grip, upshot.status)
    records.update_attempt(grip.id, _usage(grip) | {"hourly": 0.0})
    upshot, now = _decide(grip), time.time()  # It may have been cancelled meanwhile.
    status, of_outputs, folder = outputs.conclude(grip, upshot.status)
    return records.update_attempt(
        grip.id,
        {"ended_at": now},
        status=status,
        reason="; ".join(filter(None, (upshot.reason, *of_outputs, *notes))),
        output_folder=folder,
        stage=upshot.stage,
        **({"ended_at": now, "exit_code": grip.attempt.exit_code} if upshot.status.ended else {}),
    )


def _decide(grip: Grip) -> policy.Next:
    recovery, failure = policy.recovery_of(grip.submission.request.tasks[grip.job.stage]), grip.operation.failure
    return policy.decide(grip.job, recovery, lacked_room=isinstance(failure and failure.to_error(), DiskFull))


async def _watch(grip: Grip) -> Ending:
    confirmed, confirm_at = False, None
    with grip.listen() as changed:
        while True:
            changed.clear()
            scene = _scene(grip, confirmed)
            _show(grip, scene)
            if grip.job.cancelled_by and not (scene.job and scene.job.status is JobStatus.SUCCEEDED):
                return Ending("cancelled", f"cancelled by {grip.job.cancelled_by}")
            if scene.result_is_on_disk and await grip.start_again(waits_for_capacity=not scene.may_be_cut_short):
                confirmed = False
                continue
            if ending := diagnosis.diagnose(scene):
                return ending
            pause: float = _RECHECK
            if scene.has_failed and (watcher := grip.watcher) and not confirmed:
                confirm_at = confirm_at or time.time() + _doubt(grip)
                if (pause := confirm_at - time.time()) <= 0:
                    await watcher.looked.wait()  # What we hold of its job may be from before this engine.
                    await watcher.refresh()
                    confirmed = True
                    continue
            await is_set_within(changed, pause)


def _scene(grip: Grip, confirmed: bool) -> Scene:
    cluster, watcher = grip.cluster, grip.watcher
    steady, shared = watcher is None or watcher.is_steady, False
    if cluster.shutdown and cluster.pool:
        ours = (cluster.launch_id, grip.attempt.operation_id)
        shared = any(job.operation_id not in ours for job in grip.bench.store.jobs(cluster.id))
    off_unseen = watcher is not None and watcher.off_unseen
    return Scene(cluster, grip.operation, grip.job_on_cluster, grip.loss, confirmed, steady, shared, off_unseen)


def _doubt(grip: Grip) -> float:
    """Seconds by which a preemption may end the program before the provider's listing shows it."""
    offer = grip.cluster.offer
    return grip.settings.provision.settle_time / 4 if offer and offer.spot else 0


def _show(grip: Grip, scene: Scene) -> None:
    cluster, job, step = scene.cluster, scene.job, scene.operation.current_step
    shown: dict[str, Any] = {"reason": ": ".join(filter(None, (step.name, step.detail))) if step else "", "awaits": ""}
    if step and step.awaits:
        shown = {"reason": step.detail, "awaits": step.awaits}
    if job and (scene.has_failed or not job.status.ended):
        shown["reason"] = f"no contact: {cluster.reason}" if cluster.status is ClusterStatus.UNREACHABLE else job.reason
    if job and job.status in (JobStatus.SETTING_UP, JobStatus.RUNNING):
        shown["status"] = job.status
    usage, news = _usage(grip), {"job_id": job and job.id, "infra": cluster.infra}
    grip.records.update_attempt(grip.id, news | (usage if usage["hourly"] != grip.attempt.hourly else {}), **shown)


def _usage(grip: Grip) -> dict[str, Any]:
    cluster, now = grip.cluster, time.time()
    if not grip.job.pool:
        spent, uptime, hourly = cluster.cost(0, now), cluster.uptime(0, now), cluster.cost_per_hour
    elif job := grip.job_on_cluster:
        spent, uptime = job.cost(now), job.duration(now) or 0
        hourly = job.hourly if job.started_at and not job.ended_at else 0
    else:
        spent, uptime, hourly = 0, 0, 0
    return {"spent": spent, "uptime": uptime, "hourly": hourly, "counted_at": now}
