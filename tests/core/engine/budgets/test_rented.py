"""Budgets and the hourly cap on machines that bill."""

import json
import threading

import pytest

from skytui.model.errors import BadInput, Interrupted, NoCapacity, NothingFits
from skytui.model.requests import LaunchRequest
from skytui.model.resources import Autostop, Budget
from tests.fakes.cloud import Fault
from tests.support.budgets import let_pass
from tests.support.clouds import becomes
from tests.support.managed import ended, logs, running, submit, task_on
from tests.support.waiting import until


def request(name, infra="aws", budget=None, autostop=None, **task):
    return LaunchRequest(task=task_on(infra, **task), cluster=name, budget=budget, autostop=autostop)


def test_a_worker_holds_the_deadline_for_the_price_of_all_nodes_over_a_reboot_and_without_its_head(sky):
    aws, box = sky.open("aws"), sky.box
    timer = Autostop(idle_minutes=60, down=True)
    box.finish(
        box.client.launch(request("a", budget=Budget(max_cost=100), autostop=timer, num_nodes=2, run="sleep 600"))
    )
    cluster = box.cluster("a")
    (shown,) = (each["budget"] for each in box.json("status"))
    assert shown["ends_at"] - cluster.periods[0].start == pytest.approx(100 / cluster.cost_per_hour * 3600, abs=5)
    head, worker = (next(k for k, vm in aws.machines().items() if vm.address == node.address) for node in cluster.nodes)
    vm = aws.machines()[worker]
    held = json.loads(vm.root("cat /home/ubuntu/.skytui-node/*/budget.json"))
    assert held["deadline"] == pytest.approx(shown["ends_at"], abs=3)

    box.client.stop_engine()
    vm.reboot()
    let_pass(box, "a", 100 / cluster.cost_per_hour * 3600, [vm])
    aws.delete_outside(head)
    until(lambda: not aws.machines())
    assert becomes(box, "a", "TERMINATED", "its budget of $100.00").cause == "timer"


def test_the_engine_ends_a_launch_that_outlasts_its_budget_and_a_node_that_does_not_answer(sky):
    aws, box = sky.open("aws"), sky.box
    box.configure(provision={"ssh_timeout": 1})
    box.finish(box.client.launch(request("silent", budget=Budget(max_duration=3600))))
    (vm,) = aws.machines().values()
    let_pass(box, "silent", 3600)
    sky.hosts.cut(vm.number)

    def cut_off_newcomers(moment, name):
        for other in aws.machines().values() if (moment, name) == ("after", aws.create_call) else ():
            sky.hosts.cut(other.number)

    aws.on_call = cut_off_newcomers
    with pytest.raises(Interrupted, match=r"its budget of 2\.0s is used up"):
        box.finish(box.client.launch(request("slow", budget=Budget(max_duration=2))))
    assert becomes(box, "slow", "TERMINATED", "its budget of 2.0s").cause == "timer"
    assert becomes(box, "silent", "STOPPED", "its budget of 1h").cause == "timer"
    assert [each.is_on for each in aws.machines().values()] == [False]


def test_a_budget_that_a_failed_start_lifted_is_not_left_on_the_node(sky):
    aws, box = sky.open("aws"), sky.box
    box.finish(box.client.launch(request("a", budget=Budget(max_duration=3600))))
    box.finish(box.client.stop("a"))
    aws.faults.add(Fault.SOLD_OUT)
    with pytest.raises(NoCapacity):
        box.finish(box.client.start("a", budget=Budget()))
    aws.faults.clear()
    box.finish(box.client.start("a"))
    (vm,) = aws.machines().values()
    assert "budget.json" not in vm.root("ls /home/ubuntu/.skytui-node/*/")


def test_where_only_the_engine_can_enforce_it_the_user_has_to_agree(sky):
    cloud, box = sky.open("lambda"), sky.box
    cloud.forget_consent()
    plan = box.client.plan(request("a", "lambda", Budget(max_duration=3)))
    assert plan.offers and plan.consent.required and "--engine-may-enforce" in plan.consent.fix
    agreed = request("a", "lambda", Budget(max_duration=3600, engine_may_enforce=True))
    assert "Torn down after 1h, by the engine" in box.client.plan(agreed).budget
    box.finish(box.client.launch(agreed))
    assert "Only the engine enforces the budget for a" in box.run("status").stderr
    assert "--engine-may-enforce" in box.run("start", "-y", "a", "--max-cost", "9", expect=None).stderr
    box.run("start", "-y", "a", "--max-duration", "2s", "--engine-may-enforce", expect=None)
    assert becomes(box, "a", "TERMINATED", "its budget of 2.0s").cause == "timer"
    assert not cloud.machines()


def test_a_managed_jobs_budget_holds_across_a_recovery_and_with_the_engine_off(sky):
    aws, box = sky.open("aws"), sky.box
    task = task_on("aws", run="echo begun; echo result >out; sleep 600")
    job_id = submit(box, task, budget=Budget(max_duration=3600), outputs=("out",))
    running(box, job_id)
    aws.delete_outside(*aws.machines())
    found = running(box, job_id, attempts=2)
    used = found.attempts[0].uptime
    assert used > 0 and box.cluster(found.cluster).budget.max_duration == pytest.approx(3600 - used)

    box.wait_for_output(found.cluster, "begun")
    (vm,) = aws.machines().values()
    box.finish(box.client.start(found.cluster, budget=Budget(max_duration=3600 - used)))
    let_pass(box, found.cluster, 3600 - used, [vm])
    until(lambda: not vm.is_on)
    done = ended(box, job_id)
    assert (done.status, done.reason) == ("CANCELLED", "its budget of 1h is used up")
    assert [attempt.outcome for attempt in done.attempts] == ["lost", "timer"]
    assert logs(box, done)[-1] == "begun\n"
    assert [path.read_text() for path in box.home.outputs.rglob("out")] == ["result\n"]
    until(lambda: not aws.machines())


def test_the_hourly_cap_holds_for_twenty_launches_at_once_for_starts_and_makes_jobs_wait(sky):
    aws, box = sky.open("aws"), sky.box
    price = box.client.plan(request("a")).offers[0].total_price
    box.configure(budget={"max_hourly_cost": price * 1.9})
    (never,) = box.client.plan(request("a", num_nodes=2)).ruled_out
    assert "budget.max_hourly_cost" in never.reason and not never.busy
    raised = request("a", num_nodes=2, config={"budget": {"max_hourly_cost": 1000}})
    with pytest.raises(BadInput, match="needs your trust"):
        box.client.plan(raised)

    go = threading.Event()
    aws.on_call = lambda moment, name: name == aws.create_call and go.wait(60)
    client = box.client
    for number in range(20):
        client.launch(request(f"c{number}"))
    until(lambda: len(client.clusters()) == 1)
    go.set()
    (first,) = client.clusters()
    becomes(box, first.name, "UP")
    assert aws.calls.count(aws.create_call) == 1
    assert [each.busy for each in client.plan(request("a")).ruled_out] == [True]

    job_id = submit(box, task_on("aws", run="sleep 600"))
    until(lambda: any("budget.max_hourly_cost" in each.reason for each in client.managed.jobs()))
    box.finish(client.stop(first.name))
    running(box, job_id)
    with pytest.raises(NothingFits, match=r"may not start.*budget\.max_hourly_cost"):
        box.finish(client.start(first.name))
    waiting = client.start(first.name, retry_until_up=True)
    client.managed.cancel([job_id])
    box.finish(waiting)
    assert len(aws.machines()) == 1
