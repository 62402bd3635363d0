"""Decides when a managed job keeps ending in the same way, so that another attempt would only cost money."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from skytui.model.cluster import Culprit
from skytui.model.managed import Attempt
from skytui.model.resources import JobRecovery

BRIEF = 600  # Times that differ by fewer seconds than this count as the same, since boots and setups vary as much.
MOST_PREEMPTIONS = 20
_MOST_FALSE_STARTS = 5
_MOST_RESTARTS = 20
_SPREAD = 0.2


class _Limit(NamedTuple):
    alike: float  # Attempts in a row that each lasted about as long. A job that ends its own machine looks like this.
    in_all: float  # Attempts in a row, however long they lasted.


_LIMITS: dict[Culprit, _Limit] = {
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
