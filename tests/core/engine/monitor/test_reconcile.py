"""Who is to blame for a machine that is off decides whether its disk goes, and whether its job runs again."""

import time

import pytest

from core.engine.monitor.reconcile import Observation, on_rented
from core.provision.contract import Machine, MachineState, MachineStatus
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
    machine_status = MachineStatus(machine=MACHINE, state=MachineState(state), **seen)
    observation = Observation(AUTODOWN, [machine_status], "", time.time() + (600 if lately_busy else -600))
    transition = on_rented(observation, None, stoppable=True)
    assert (transition.kind, transition.cause, bool(observation.loss)) == (kind, cause, cause == "provider")


@pytest.mark.parametrize(("awake_for", "reason"), [(600, "a guess"), (-600, "autodown, or removed outside skytui")])
def test_a_guess_gives_way_to_an_autodown_that_may_have_fired(awake_for, reason):
    machine_status = MachineStatus(machine=MACHINE, state=MachineState.GONE, reason="a guess", doubtful=True)
    observation = Observation(AUTODOWN, [machine_status], "", time.time() + awake_for)
    assert on_rented(observation, None, stoppable=False).reason == reason


@pytest.mark.parametrize(("off_ago", "asks_disk"), [(900, False), (598, True)])
def test_a_poweroff_from_before_the_timer_was_due_keeps_the_disk_however_late_it_is_seen(off_ago, asks_disk):
    machine_status = MachineStatus(
        machine=MACHINE, state=MachineState.STOPPED, by_itself=True, since=time.time() - off_ago
    )
    transition = on_rented(Observation(AUTODOWN, [machine_status], "", time.time() - 600), None, stoppable=True)
    assert (transition.kind, bool(transition.unproven)) == ("stop", asks_disk)
