from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from core.engine.monitor.reconcile import Observation, on_rented
from core.provision.contract import Machine, MachineState, MachineStatus
from core.remote.target import SshTarget
from skytui import budgets
from skytui.model.cluster import Cluster, ClusterBudget, Period
from skytui.model.states import ClusterStatus
from tui.commands.clusters.launch import _say_what_is_left

HOUR = 3600
# A failed attempt, an hour up, ten hours stopped, and up again: $1 + $2 + $1 by hour 12.
PERIODS = (
    Period(start=0, end=HOUR / 2, hourly=2),
    Period(start=HOUR, end=2 * HOUR, hourly=2),
    Period(start=2 * HOUR, end=12 * HOUR, hourly=0.1, stopped=True),
    Period(start=12 * HOUR, hourly=2),
)


def cluster_with(since=0, **limits):
    known = {"id": "1", "name": "c", "owner": "me", "status": ClusterStatus.UP, "created_at": 0, "status_at": 0}
    return Cluster(**known, periods=PERIODS, budget=ClusterBudget(since=since, enforcer="node", **limits))


@pytest.mark.parametrize(
    ("limits", "hour", "limit", "brief"),
    [
        ({"max_cost": 10}, 15, "$10.00", "$6.00, 3h left"),
        ({"max_duration": 2 * HOUR}, 12.5, "2h", "30m left"),
        ({"max_cost": 5, "max_duration": 8 * HOUR}, 12.5, "$5.00", "$1.00, 30m left"),
        ({"max_cost": 10, "since": 12 * HOUR}, 17, "$10.00", "$10.00, 5h left"),
        ({"max_cost": 4}, 12, "$4.00", "used up"),
    ],
)
def test_failed_attempts_and_stopped_disks_count(limits, hour, limit, brief):
    cluster = cluster_with(**limits)
    assert budgets.deadline(cluster, 12 * HOUR) == (hour * HOUR, f"its budget of {limit} is used up")
    assert budgets.brief(cluster, 12 * HOUR) == brief


def test_a_stopped_cluster_has_no_deadline_but_its_disks_can_use_the_budget_up():
    stopped = replace(cluster_with(max_cost=5), periods=(*PERIODS[:2], replace(PERIODS[2], end=None)))
    assert budgets.deadline(stopped, 12 * HOUR) is None
    assert not budgets.exhausted(stopped, 21 * HOUR)
    assert budgets.exhausted(stopped, 23 * HOUR)


@pytest.mark.parametrize(("went_at", "cause"), [(14 * HOUR, "provider"), (15.1 * HOUR, "timer"), (None, "timer")])
def test_a_machine_that_went_unseen_is_put_down_to_the_budget_only_after_its_deadline(went_at, cause):
    machine = Machine(id="m", ssh=SshTarget(host="", user=""))
    machine_status = MachineStatus(machine=machine, state=MachineState.GONE, reason="terminated", since=went_at)
    transition = on_rented(Observation(cluster_with(max_cost=10), [machine_status], "", 0), None, stoppable=True)
    assert (transition.kind, transition.cause) == ("down", cause)


def test_a_launch_does_not_invite_a_login_to_a_cluster_whose_budget_is_used_up(capsys):
    _say_what_is_left(SimpleNamespace(clusters=lambda: [cluster_with(max_cost=4)]), "1")
    said = capsys.readouterr().err
    assert said.startswith("c has used up its budget, and is being ")
    assert "Log in" not in said
