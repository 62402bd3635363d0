"""Who is to blame for a machine that is off decides whether its disk goes, and whether its job runs again."""

import time

import pytest

from core.engine.monitor.reconcile import Evidence, on_rented
from core.provision.contract import Machine, MachineState, Sighting
from core.remote.target import SshTarget
from skytui.model.cluster import Cluster
from skytui.model.resources import Autostop
from skytui.model.states import ClusterStatus

MACHINE = Machine(id="a-0", ssh=SshTarget(host="", user=""))
AUTODOWN = Cluster(
    id="a", name="a", owner="me", status=ClusterStatus.UP, created_at=0, status_at=0, autostop=Autostop(down=True)
)


@pytest.mark.parametrize(
    ("lately_busy", "state", "seen", "kind", "cause"),
    [
        (False, "stopped", {"by_itself": True}, "stop", "timer"),
        (True, "stopped", {"by_itself": True, "fired": True}, "down", "timer"),
        (True, "stopped", {"by_itself": True}, "stop", "provider"),
        (False, "stopped", {}, "stop", "unknown"),
        (False, "stopped", {"reason": "preempted"}, "stop", "provider"),
        (False, "stopped", {"reason": "preempted, perhaps", "doubtful": True}, "stop", "unknown"),
        (False, "gone", {}, "down", "unknown"),
        (True, "gone", {}, "down", "provider"),
    ],
)
def test_a_timer_is_blamed_only_if_it_could_have_fired(lately_busy, state, seen, kind, cause):
    sighting = Sighting(machine=MACHINE, state=MachineState(state), **seen)
    evidence = Evidence(AUTODOWN, [sighting], "", time.time() + (600 if lately_busy else -600))
    verdict = on_rented(evidence, None, stoppable=True)
    assert (verdict.kind, verdict.cause, bool(evidence.loss)) == (kind, cause, cause == "provider")


@pytest.mark.parametrize(("awake_for", "reason"), [(600, "a guess"), (-600, "autodown, or removed outside skytui")])
def test_a_guess_gives_way_to_an_autodown_that_may_have_fired(awake_for, reason):
    sighting = Sighting(machine=MACHINE, state=MachineState.GONE, reason="a guess", doubtful=True)
    evidence = Evidence(AUTODOWN, [sighting], "", time.time() + awake_for)
    assert on_rented(evidence, None, stoppable=False).reason == reason


@pytest.mark.parametrize(("off_ago", "asks_disk"), [(900, False), (598, True)])
def test_a_poweroff_from_before_the_timer_was_due_keeps_the_disk_however_late_it_is_seen(off_ago, asks_disk):
    sighting = Sighting(machine=MACHINE, state=MachineState.STOPPED, by_itself=True, since=time.time() - off_ago)
    verdict = on_rented(Evidence(AUTODOWN, [sighting], "", time.time() - 600), None, stoppable=True)
    assert (verdict.kind, bool(verdict.unproven)) == ("stop", asks_disk)
