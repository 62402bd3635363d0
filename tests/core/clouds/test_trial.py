"""`check --launch`, on simulated clouds whose machines are real hosts."""

import json
import os
import signal

import pytest

from skytui import trial as trials
from tests.fakes.cloud import CLOUDS, Fault
from tests.support.clouds import can_stop
from tests.support.waiting import until

OTHERS = [cloud for cloud in CLOUDS if cloud != "aws"] if os.environ.get("SKYTUI_TEST_THOROUGH") else []


def results(trial):
    return {check.name: check.result for check in trial.checks}


def start(bed):
    return bed.box.client.start_trial(trials.request(bed.cloud)).cluster


def reach(bed, name, check):
    with bed.box.client.follow_trial(name) as states:
        return next(trial for trial in states if results(trial)[check] != "waiting")


@pytest.mark.parametrize("cloud", ["aws", *OTHERS])
def test_a_trial_asks_checks_everything_and_leaves_nothing(sky, cloud):
    bed = sky.open(cloud)
    box = bed.box
    refused = box.run("check", "--launch", cloud, input="\n", expect=1)
    assert "Start the trial, at $" in refused.stderr
    assert bed.create_call not in bed.calls

    done = box.run("check", "--launch", cloud, "-y", "-o", "json")
    report = json.loads(done.stdout)
    print(done.stdout)
    found = {check["name"]: check["result"] for check in report["checks"]}
    autodown = found.pop("autodown")
    assert autodown == "passed" or (cloud != "aws" and autodown in ("warning", "skipped"))
    assert {found.pop("stop"), found.pop("start")} == {"passed" if can_stop(bed) else "skipped"}
    assert set(found.values()) == {"passed"}
    assert report["passed"]
    assert not bed.leftovers()
    assert not box.client.clusters()


def test_a_node_that_cannot_end_itself_fails_and_a_firewall_that_stays_is_found(aws):
    box = aws.box
    name = start(aws)
    reach(aws, name, "upload")
    (vm,) = aws.machines().values()
    vm.root("rm /usr/sbin/poweroff")
    aws.forbidden = {"DeleteSecurityGroup"}
    reach(aws, name, "autodown")
    box.configure(provision={"check_timeout": 2})
    *_, trial = box.client.follow_trial(name)
    report = trials.report(trial)
    assert trial.failed == ["autodown", "leftovers"], report
    assert "The machine did not end itself: it is running" in report
    assert "Still there: a security group" in report
    assert not aws.machines()
    (account,) = [infra.account for infra in box.client.infra(["aws"]) if infra.account][:1]
    for private in (account, vm.address, "First.Last", "first-last", str(box.root)):
        assert private not in report


def test_ctrl_c_removes_the_machine_and_so_does_the_engine_after_one_that_was_killed(aws):
    box = aws.box
    box.client.start_engine()
    with box.spawn("check", "--launch", "aws", "-y", text=True) as command:
        until(aws.machines)
        command.send_signal(signal.SIGINT)
        report, _ = command.communicate()
    assert command.returncode == 130
    assert "✓ leftovers" in report
    assert "Cancelled after" in report
    assert not aws.leftovers()

    name = start(aws)
    reach(aws, name, "upload")
    cluster = box.cluster(name)
    assert cluster.autostop.down
    assert cluster.autostop_enforcer == cluster.budget.enforcer == "node"
    box.kill_engine()
    *_, trial = box.client.follow_trial(name)
    assert "The engine was restarted" in trials.report(trial)
    assert (trial.passed, results(trial)["leftovers"]) == (False, "passed")
    assert not aws.leftovers()


def test_a_launch_that_fails_says_why(aws):
    aws.faults.add(Fault.SOLD_OUT)
    report = aws.box.run("check", "--launch", f"aws/{aws.regions[0]}", "-y", expect=1).stdout
    print(report)
    assert "✗ create" in report
    assert "capacity" in report
    assert "✓ leftovers" in report
    assert not aws.leftovers()
