"""A machine that went off while no engine looked is not booked until the moment at which it is noticed."""

import time

import pytest
from msgspec.structs import replace

from core.engine import off_times
from core.engine.journal import Placement
from core.engine.verdicts import Evidence, on_rented
from core.provision.contract import Machine, MachineState, Sighting
from core.remote.target import SshTarget
from skytui.model.cluster import Allowance, Cluster, Period
from skytui.model.resources import Autostop
from skytui.model.states import ClusterStatus

HOUR = 3600


@pytest.mark.parametrize(
    ("counting", "budget_hours", "enforcer", "booked", "reason"),
    [
        (True, None, "node", 2, "autostop"),
        (True, 5, "node", 2, "autostop"),
        (False, 5, "node", 5, "its budget"),
        (False, None, "node", 16, "autostop"),
        (True, 5, "engine", 16, "its budget"),
    ],
)
def test_the_first_timer_that_was_due_ends_the_period(counting, budget_hours, enforcer, booked, reason):
    began = time.time() - 16 * HOUR
    budget = budget_hours and Allowance(max_duration=budget_hours * HOUR, since=began, enforcer=enforcer)
    cluster = Cluster(id="a", name="a", owner="me", status=ClusterStatus.UP, created_at=began, status_at=began)
    periods = (Period(start=began, hourly=1),)
    cluster = replace(cluster, autostop=Autostop(), autostop_enforcer=enforcer, budget=budget, periods=periods)
    placement = Placement(caller=None, awake_until=began + 2 * HOUR, counting_down=counting)
    machine = Machine(id="a-0", ssh=SshTarget(host="", user=""))
    sighting = Sighting(machine=machine, state=MachineState.STOPPED, by_itself=True)
    sighting = off_times.estimated(sighting, cluster, placement, heard_at=0)
    verdict = on_rented(Evidence(cluster, [sighting], "", placement.awake_until), None, stoppable=True)
    assert verdict.since == pytest.approx(began + booked * HOUR, abs=60)
    assert verdict.reason.startswith(reason)


def test_a_nodes_own_time_moves_only_the_stop_that_it_belongs_to():
    periods = (Period(start=10, end=90, hourly=5), Period(start=90, end=100, hourly=1, stopped=True))
    assert [(each.start, each.end) for each in off_times.corrected(periods, 20)] == [(10, 20), (20, 100)]
    assert off_times.corrected(periods, 5) == periods
