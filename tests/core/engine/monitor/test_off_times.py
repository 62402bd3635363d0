"""A machine that went off while no engine looked is not booked until the moment at which it is noticed."""

import time

import pytest
from msgspec.structs import replace

from core.engine.monitor import reconcile
from core.engine.monitor.reconcile import Observation, on_rented
from core.engine.state.records import Placement
from core.provision.contract import Machine, MachineState, MachineStatus
from core.remote.target import SshTarget
from skytui.model.cluster import Cluster, ClusterBudget, Period
from skytui.model.resources import Autostop
from skytui.model.states import ClusterStatus

HOUR = 3600


@pytest.mark.parametrize(
    ("counting", "wait_for", "budget_hours", "enforcer", "booked", "reason"),
    [
        (True, "jobs", None, "node", 2, "autostop"),
        (True, "jobs", 5, "node", 2, "autostop"),
        (False, "jobs", 5, "node", 5, "its budget"),
        (False, "jobs", None, "node", 16, "autostop"),
        (True, "jobs_and_ssh", None, "node", 16, "autostop"),
        (True, "jobs_and_ssh", 5, "node", 5, "its budget"),
        (True, "jobs", 5, "engine", 16, "its budget"),
    ],
)
def test_the_first_timer_that_was_due_ends_the_period(counting, wait_for, budget_hours, enforcer, booked, reason):
    began = time.time() - 16 * HOUR
    budget = budget_hours and ClusterBudget(max_duration=budget_hours * HOUR, since=began, enforcer=enforcer)
    cluster = Cluster(id="a", name="a", owner="me", status=ClusterStatus.UP, created_at=began, status_at=began)
    periods = (Period(start=began, hourly=1),)
    timer = Autostop(wait_for=wait_for)
    cluster = replace(cluster, autostop=timer, autostop_enforcer=enforcer, budget=budget, periods=periods)
    placement = Placement(caller=None, awake_until=began + 2 * HOUR, counting_down=counting)
    machine = Machine(id="a-0", ssh=SshTarget(host="", user=""))
    machine_status = MachineStatus(machine=machine, state=MachineState.STOPPED, by_itself=True)
    machine_status = reconcile.with_off_time(machine_status, cluster, placement, heard_at=0)
    transition = on_rented(Observation(cluster, [machine_status], "", placement.awake_until), None, stoppable=True)
    assert 0 <= transition.since - (began + booked * HOUR) < 600
    assert transition.reason.startswith(reason)


def test_a_worker_that_outlived_its_head_is_booked_until_now():
    cluster = Cluster(id="a", name="a", owner="me", status=ClusterStatus.UP, created_at=0, status_at=0)
    machine, now = Machine(id="a-0", ssh=SshTarget(host="", user="")), time.time()
    head = MachineStatus(machine=machine, state=MachineState.STOPPED, reason="preempted", since=now - 9 * HOUR)
    worker = MachineStatus(machine=machine, state=MachineState.RUNNING)
    assert on_rented(Observation(cluster, [head, worker], "", 0), None, stoppable=True).since >= now


def test_a_nodes_own_time_moves_only_the_stop_that_it_belongs_to():
    periods = (Period(start=10, end=90, hourly=5), Period(start=90, end=100, hourly=1, stopped=True))
    assert [(each.start, each.end) for each in reconcile.corrected_periods(periods, 20)] == [(10, 20), (20, 100)]
    assert reconcile.corrected_periods(periods, 5) == periods
