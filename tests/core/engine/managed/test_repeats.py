"""Recoveries stop when they keep ending in the same way, and only then."""

import itertools

import pytest

from core.engine.managed.policy import decide
from skytui.model.managed import Attempt, ManagedJob
from skytui.model.resources import JobRecovery

HOUR = 3600
STEADY, VARIED = [10 * HOUR, 10.5 * HOUR], [HOUR, 9 * HOUR, 4 * HOUR]
ENOUGH = 200


@pytest.mark.parametrize(
    ("ending", "uptimes", "most"),
    [
        ({"outcome": "powered off"}, STEADY, 1),
        ({"outcome": "lost", "lost_to": "guest or host"}, STEADY, 2),
        ({"outcome": "lost", "lost_to": "guest or host"}, VARIED, 5),
        ({"outcome": "lost", "lost_to": "other"}, STEADY, 5),
        ({"outcome": "lost", "lost_to": "other"}, VARIED, 20),
        ({"outcome": "lost", "lost_to": "guest or preemption"}, [60, 400], 5),
        ({"outcome": "lost", "lost_to": "guest or preemption"}, VARIED, ENOUGH),
        ({"outcome": "lost", "lost_to": "preemption"}, [60, 400], 20),
        ({"outcome": "lost", "lost_to": "preemption"}, VARIED, ENOUGH),
        ({"outcome": "lost", "lost_to": "preemption", "job_id": None}, VARIED, 5),
        ({"outcome": "lost", "unexplained": True}, VARIED, 5),
        ({"outcome": "failed", "exit_code": 33}, STEADY, 20),
        ({"outcome": "failed", "exit_code": 33}, VARIED, ENOUGH),
        ({"outcome": "failed", "exit_code": 1}, STEADY, 3),
    ],
)
def test_how_many_attempts_a_job_gets(ending, uptimes, most):
    recovery, attempts = JobRecovery(max_restarts_on_errors=2, recover_on_exit_codes=(33,)), ()
    place = {"stage": 0, "cluster_id": "c", "cluster": "c", "operation_id": "o", "job_id": 1, "started_at": 0}
    for uptime in itertools.islice(itertools.cycle(uptimes), ENOUGH):
        attempts += (Attempt(**place | ending, reason="it went", uptime=uptime),)
        upshot = decide(ManagedJob(id=1, submitted_at=0, attempts=attempts), recovery)
        if upshot.status.ended:
            break
    assert len(attempts) == most
    assert upshot.reason.startswith("it went")
    assert (f"{most} attempts in a row" in upshot.reason) == (most not in (1, 3, ENOUGH))
