"""A launch tries one offer after another."""

import threading

import pytest

from skytui.model.errors import Unreachable
from skytui.model.requests import LaunchRequest
from skytui.model.resources import Resources
from skytui.model.task import Task
from tests.fakes.cloud import Dropped, Fault
from tests.support.clouds import launch_log
from tests.support.waiting import until


def test_one_launch_fails_over_across_three_clouds_and_the_next_skips_the_failed_offers(sky):
    aws, gcp, last = (sky.open(cloud) for cloud in ("aws", "gcp", "lambda"))
    box = sky.box
    aws.faults = gcp.faults = {Fault.SOLD_OUT}
    task = box.write("task.yaml", "resources: {ordered: [{infra: aws}, {infra: gcp}, {infra: lambda}]}\nrun: echo hi")
    first = box.run("launch", "-y", "-c", "a", task)
    assert first.stdout == "hi\n"
    attempts = [line.split()[1:3] for line in launch_log(box, "a").splitlines() if "✗" in line or "created" in line]
    clouds = [(mark, infra.partition("/")[0]) for mark, infra in attempts]
    assert list(dict.fromkeys(clouds)) == [("✗", "aws"), ("✗", "gcp"), ("✓", "lambda")]
    assert "no capacity" in first.stderr
    assert not aws.leftovers()
    assert not gcp.leftovers()

    assert box.json("launch", "--dryrun", task)["offers"][0]["cloud"] == "lambda"
    box.run("launch", "-y", "-c", "b", task)
    assert "✗" not in launch_log(box, "b")
    assert len(last.machines()) == 2


def test_a_partial_launch_is_cleared_before_the_next_try(sky):
    bed = sky.open("lambda")  # It launches one node a call.
    before_each_create = []

    def sell_out_for_the_second_node(moment, name):
        if (moment, name) == ("before", bed.create_call):
            before_each_create.append(len(bed.machines()))
            bed.faults = {Fault.SOLD_OUT} if len(before_each_create) == 2 else set()

    bed.on_call = sell_out_for_the_second_node
    sky.box.launch("a", "lambda", num_nodes=2)
    assert before_each_create[:3] == [0, 1, 0]
    assert len(bed.machines()) == 2


def test_retry_until_up_shows_the_next_try_and_gets_there(aws):
    aws.faults = {Fault.SOLD_OUT}
    task = Task(resources=(Resources(cloud="aws", region=aws.regions[0]),))
    launch = aws.box.client.launch(LaunchRequest(task=task, cluster="a", retry_until_up=True))
    with aws.box.client.follow_operation(launch.id) as progress:
        next(each for each in progress if any("trying again in" in line for line in each.lines))
    aws.faults = set()
    aws.box.finish(launch)
    assert len(aws.machines()) == 1


def test_machines_that_never_answer_end_the_walk_after_two_regions(aws, sky):
    aws.box.configure(provision={"ssh_timeout": 0.5, "ssh_wait_timeout": 0.5})

    def cut_off(moment, name):
        if (moment, name) == ("after", aws.create_call):
            for vm in aws.machines().values():
                sky.hosts.cut(vm.number)

    aws.on_call = cut_off
    with pytest.raises(Unreachable, match="All 2 attempts failed"):
        aws.box.launch("a", "aws")
    assert not aws.leftovers()

    task = Task(resources=(Resources(cloud="aws", region=aws.regions[0]),))
    with pytest.raises(Unreachable, match="rented in 3 rounds never came up"):
        aws.box.finish(aws.box.client.launch(LaunchRequest(task=task, cluster="b", retry_until_up=True)))
    assert aws.calls.count(aws.create_call) == 2 + 3
    assert not aws.leftovers()


@pytest.mark.parametrize("ending", ["delete_outside", "stop_outside"])
def test_the_wait_for_ssh_ends_when_its_machine_has_gone_off(aws, sky, ending):
    aws.box.configure(provision={"ssh_timeout": 0.5, "watch_interval": 0.5})

    def cut_off(moment, name):
        if (moment, name) == ("after", aws.create_call):
            sky.hosts.cut(next(iter(until(aws.machines).values())).number)
            aws.on_call = lambda moment, name: None

    aws.on_call = cut_off
    launch = aws.box.client.launch(LaunchRequest(task=Task(resources=(Resources(cloud="aws"),)), cluster="a"))
    log = aws.box.home.operation_log(launch.id)
    until(lambda: log.exists() and "ssh node 0" in log.read_text())
    getattr(aws, ending)(*aws.machines())
    aws.box.finish(launch)
    assert "went off before it answered" in log.read_text()
    assert aws.box.cluster("a").status == "UP"


def test_a_machine_that_arrives_after_the_teardown_is_terminated(aws):
    box = aws.box
    box.configure(provision={"settle_time": 6, "api_timeout": 1})
    asked, arrive, arrived = threading.Event(), threading.Event(), threading.Event()

    def hold_the_first_create(moment, name):
        if name != aws.create_call:
            return
        if moment == "after":
            arrived.set()
        elif asked.is_set():
            raise Dropped
        else:
            asked.set()
            arrive.wait(60)

    aws.on_call = hold_the_first_create
    box.client.launch(LaunchRequest(task=Task(resources=(Resources(cloud="aws"),)), cluster="a"))
    assert asked.wait(60)
    box.finish(box.client.down("a"))
    box.client.stop_engine()
    arrive.set()
    assert arrived.wait(60)
    box.run("engine", "start")
    until(lambda: not aws.machines() and not aws.leftovers())
