"""What becomes of a managed job after an attempt, and what its next attempt is launched with."""

import itertools
import math
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec.structs import replace

from core.provision.base.tags import slug
from skytui import budgets
from skytui.model.cluster import ShutdownCause
from skytui.model.errors import DiskFull, Failure
from skytui.model.managed import Attempt, ManagedJob
from skytui.model.resources import Budget, JobRecovery
from skytui.model.states import JobStatus
from skytui.model.task import Task

BRIEF = 600  # Times that differ by fewer seconds than this count as the same, since boots and setups vary as much.
MOST_PREEMPTIONS = 20
_MOST_FALSE_STARTS = 5
_MOST_RESTARTS = 20
_SPREAD = 0.2


class _Limit(NamedTuple):
    alike: float  # Attempts in a row that each lasted about as long. A job that ends its own machine looks like this.
    in_all: float  # Attempts in a row, however long they lasted.


_LIMITS: dict[ShutdownCause, _Limit] = {
    "guest": _Limit(2, 5),
    "guest or host": _Limit(2, 5),
    "other": _Limit(5, 20),
    "guest or preemption": _Limit(5, math.inf),
    "preemption": _Limit(MOST_PREEMPTIONS, math.inf),
}


def too_many(attempts: Sequence[Attempt], recovery: JobRecovery) -> int:
    """Return how many of a task's latest attempts have ended alike, or 0 if that is not yet too many."""
    last = attempts[-1]
    if last.outcome == "not launched":
        return _count(attempts, lambda each: each.outcome == "not launched", _Limit(math.inf, _MOST_FALSE_STARTS))
    if last.outcome != "lost":
        limit = _Limit(max(_MOST_RESTARTS, recovery.max_restarts_on_errors + 1), math.inf)
        return _count(attempts, lambda each: (each.outcome, each.exit_code) == (last.outcome, last.exit_code), limit)
    false_starts = _count(attempts, _is_false_start, _Limit(math.inf, _MOST_FALSE_STARTS))
    if false_starts or last.lost_to is None:
        return false_starts
    return _count(attempts, lambda each: each.lost_to == last.lost_to, _LIMITS[last.lost_to])


def _is_false_start(attempt: Attempt) -> bool:
    """The job never started, or it was lost on machines that were still running."""
    return attempt.job_id is None or attempt.unexplained


def _count(attempts: Sequence[Attempt], is_same: Callable[[Attempt], bool], limit: _Limit) -> int:
    uptimes = [each.uptime for each in itertools.takewhile(is_same, reversed(attempts))]
    if len(uptimes) >= limit.in_all:
        return len(uptimes)
    if len(uptimes) < limit.alike:
        return 0
    latest = uptimes[: int(limit.alike)]
    return len(latest) if max(latest) - min(latest) <= max(BRIEF, _SPREAD * max(latest)) else 0


_ENDINGS = {
    "succeeded": JobStatus.SUCCEEDED,
    "failed": JobStatus.FAILED,
    "failed setup": JobStatus.FAILED_SETUP,
    "no resource": JobStatus.FAILED_NO_RESOURCE,
    "not launched": JobStatus.FAILED,
    "lost": JobStatus.LOST,
    "powered off": JobStatus.LOST,
    "unseen": JobStatus.LOST,
    "timer": JobStatus.CANCELLED,
    "cancelled": JobStatus.CANCELLED,
}


class Next(NamedTuple):
    status: JobStatus
    reason: str
    stage: int


def recovery_of(task: Task) -> JobRecovery:
    return next((each.job_recovery for each in task.resources if each.job_recovery), JobRecovery())


def decide(job: ManagedJob, recovery: JobRecovery, failure: Failure | None = None) -> Next:
    """Return what follows the job's latest attempt. `failure` is that of the attempt's launch."""
    attempt = job.attempts[-1]
    assert attempt.outcome
    goes_on = Next(JobStatus.RECOVERING, attempt.reason, job.stage)
    if attempt.outcome == "succeeded" and job.stage + 1 < len(job.stages):
        goes_on = Next(JobStatus.PENDING, "", job.stage + 1)
    elif not _deserves_another(job, recovery, failure):
        # An attempt knows only what was left for it, and the user only the whole.
        reason = (attempt.outcome == "timer" and _used_up(job)) or attempt.reason
        return Next(_ENDINGS[attempt.outcome], reason, job.stage)
    elif count := too_many([each for each in job.attempts if each.stage == job.stage], recovery):
        reason = f"{attempt.reason.removesuffix('.')}; given up, since {count} attempts in a row have ended that way"
        return Next(_ENDINGS[attempt.outcome], reason, job.stage)
    if job.cancelled_by:
        return Next(JobStatus.CANCELLED, f"cancelled by {job.cancelled_by}", job.stage)
    if spent := _used_up(job):
        return Next(JobStatus.CANCELLED, spent, job.stage)
    return goes_on


def _deserves_another(job: ManagedJob, recovery: JobRecovery, failure: Failure | None) -> bool:
    attempts = [each for each in job.attempts if each.stage == job.stage]
    if attempts[-1].outcome == "not launched":
        return failure is not None and isinstance(failure.to_error(), DiskFull)
    if attempts[-1].outcome == "lost":
        return recovery.strategy != "none"
    failures = [each for each in attempts if each.outcome in ("failed", "failed setup")]
    counted = [each for each in failures if each.exit_code not in recovery.recover_on_exit_codes]
    return attempts[-1] in failures and len(counted) <= recovery.max_restarts_on_errors


def budget_left(job: ManagedJob) -> Budget | None:
    budget = job.budget
    if budget is None:
        return None
    spent, uptime = _used(job)
    return replace(
        budget,
        max_cost=budget.max_cost and budget.max_cost - spent,
        max_duration=budget.max_duration and budget.max_duration - uptime,
    )


def _used_up(job: ManagedJob) -> str | None:
    return budgets.used_up(job.budget, *_used(job)) if job.budget else None


def _used(job: ManagedJob) -> tuple[float, float]:
    return sum(each.spent for each in job.attempts), sum(each.uptime for each in job.attempts)


def variables(job: ManagedJob) -> dict[str, str]:
    """They are the same in every attempt, so that a checkpoint named by the task's id is found again."""
    stamp = f"{datetime.fromtimestamp(job.submitted_at, UTC):%Y-%m-%d-%H-%M-%S-%f}"
    ids = [
        f"sky-managed-{stamp}_{slug(name or job.name or '') or 'job'}_{job.id}-{stage}"
        for stage, name in enumerate(job.stages)
    ]
    return {
        "SKYPILOT_TASK_ID": ids[job.stage],
        "SKYPILOT_TASK_IDS": "\n".join(ids),
        "SKYPILOT_MANAGED_JOB_ID": str(job.id),
        "SKYPILOT_JOB_RANK": str(job.rank),
        "SKYPILOT_NUM_JOBS": str(job.batch),
    }


def as_plain(task: Task) -> Task:
    """Without the fields that are acted on here, of which a plain launch would warn."""
    cleared = {"job_recovery": None, "priority": 0, "autostop": None}
    resources = tuple(replace(wanted, **cleared) for wanted in task.resources)
    return replace(task, resources=resources, event_callback=None, pool=None)
