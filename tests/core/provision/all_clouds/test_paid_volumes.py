"""What the engine does for a volume on any cloud, shown on simulated ones. No machine is needed."""

import contextlib
import itertools
import os
import signal
import threading
import time

import pytest

from skytui.model.errors import BadCredentials, BadInput, NothingFits, WrongState
from skytui.model.managed import ManagedRequest
from skytui.model.requests import LaunchRequest
from skytui.model.resources import Resources
from skytui.model.task import Task, VolumeMount
from skytui.model.volume import Volume, VolumeSpec, VolumeStatus
from tests.fakes.aws.bed import Bed
from tests.fakes.cloud import Dropped, Fault
from tests.support.waiting import LIMIT, until

PLACE = {"type": "aws-ebs", "cloud": "aws", "region": "us-west-2"}
DATA = VolumeSpec(name="data", size_gb=1000, **PLACE)


@pytest.fixture
def account(sandbox):
    sandbox.always_configure(provision={"settle_time": 1})
    with contextlib.ExitStack() as exits:
        yield Bed(sandbox, None, exits)


def disks(account):
    return [disk["VolumeId"] for disk in account.client(region="us-west-2").describe_volumes()["Volumes"]]


def outcome(box, begun):
    *_, last = box.client.follow(Volume, begun.id)
    return last


def request(cluster="c", resources=None, **task):
    task = Task(resources=(resources or Resources(),), volumes={"/data": VolumeMount(name="data")}, **task)
    return LaunchRequest(cluster=cluster, task=task)


def test_a_killed_engine_finishes_a_creation_and_a_deletion_once(account):
    box, client = account.box, account.box.client
    fatal = [("after", "CreateVolume"), ("before", "DeleteVolume")]

    def strike(*moment):
        if moment in fatal:
            fatal.remove(moment)
            os.kill(client.engine_status().pid, signal.SIGKILL)
            raise Dropped

    account.on_call = strike
    made = box.json(
        "volumes", "apply", "-y", "-n", "data", "--type", "aws-ebs", "--infra", "aws/us-west-2", "--size", 1000
    )
    assert (made["status"], [made["provider_id"]]) == ("READY", disks(account))
    assert client.apply_volume(DATA).provider_id == made["provider_id"]
    assert client.orphans().ours == ()
    box.run("volumes", "delete", "-y", "data")
    assert (fatal, disks(account), client.volumes()) == ([], [], [])

    [billed] = box.json("cost-report")
    assert (billed["kind"], billed["status"], billed["cost_per_hour"]) == ("volume", "DELETED", made["cost_per_hour"])
    assert billed["total_cost"] == pytest.approx(made["cost_per_hour"] * billed["duration"] / 3600, abs=1e-6)
    assert made["cost_per_hour"] > 0
    assert "Now: $0.00 an hour" in box.run("cost-report").stdout


def test_without_a_token_an_unanswered_creation_is_looked_for_only_once_it_would_be_listed(sky):
    sky.box.always_configure(provision={"settle_time": 3})
    heard = []

    def drop_the_answer(moment, name):
        if moment == "after" and name in ("list_volumes", "create_volume"):
            heard.append((name, time.time()))
            if name == "create_volume":
                raise Dropped

    sky.open("runpod").on_call = drop_the_answer
    spec = VolumeSpec(name="v", type="runpod-network-volume", cloud="runpod", zone="EU-RO-1", size_gb=10)
    made = outcome(sky.box, sky.box.client.apply_volume(spec))
    assert (made.status, made.infra) == (VolumeStatus.READY, "runpod/RO/EU-RO-1")
    assert [name for name, _ in heard].count("create_volume") == 1
    assert heard[-1][1] >= made.created_at + 3


def test_a_volume_pins_its_task_and_has_one_user(account):
    box, client = account.box, account.box.client
    volume = outcome(box, client.apply_volume(DATA))
    assert {offer.infra for offer in client.plan(request()).offers} == {volume.infra}
    with pytest.raises(NothingFits, match=f"aws/us-east-1: .* volume data is on {volume.infra}"):
        box.finish(client.launch(request(resources=Resources(cloud="aws", region="us-east-1"))))
    with pytest.raises(BadInput, match="Only one node can mount volume data, and the task has 2"):
        client.launch(request(num_nodes=2))

    account.faults.add(Fault.SOLD_OUT)
    client.launch(LaunchRequest(cluster="first", task=request().task, retry_until_up=True))
    assert [(each.status, each.used_by) for each in client.volumes()] == [(VolumeStatus.IN_USE, ("first",))]
    with pytest.raises(WrongState, match="cluster first has it"):
        client.launch(request("second"))
    with pytest.raises(WrongState, match="in use by first"):
        client.delete_volume("data")
    box.finish(client.down("first"))
    [waiting] = client.managed.launch(ManagedRequest(tasks=(request(run="true").task,))).ids
    with pytest.raises(WrongState, match=f"managed job {waiting}"):
        client.delete_volume("data")
    client.managed.cancel([waiting])
    until(lambda: not client.managed.jobs(ended=False) and not client.clusters())

    release = threading.Event()
    account.on_call = lambda moment, name: name == "DeleteVolume" and release.wait(LIMIT)
    deleting = client.delete_volume("data")
    for refused in (lambda: client.launch(request()), lambda: client.apply_volume(DATA)):
        with pytest.raises(WrongState, match="is being deleted"):
            refused()
    release.set()
    assert outcome(box, deleting).status is VolumeStatus.DELETED


def test_failures_lose_nothing_and_leave_nothing_unlisted(account):
    box, client = account.box, account.box.client
    account.refuse("CreateVolume", "VolumeLimitExceeded")
    refused = outcome(box, client.apply_volume(DATA))
    assert (refused.status, refused.failure.kind, client.volumes()) == (VolumeStatus.DELETED, "NoQuota", [])

    volume = outcome(box, client.apply_volume(DATA))
    again = outcome(box, client.apply_volume(VolumeSpec(name=volume.provider_id, use_existing=True, **PLACE)))
    assert "registered already, as data" in again.failure.message

    switch_back = account.switch_account()
    [unchecked] = client.volumes(refresh=True)
    assert (unchecked.status, unchecked.hourly) == (VolumeStatus.READY, volume.hourly)
    assert unchecked.reason.startswith("could not be checked")
    with pytest.raises(BadCredentials, match=r"Switch back.*--purge data"):
        client.delete_volume("data")
    switch_back()

    account.refuse("DeleteVolume", "Unheard.Of")
    tries, release = itertools.count(), threading.Event()
    account.on_call = lambda *moment: moment == ("before", "DeleteVolume") and next(tries) and release.wait(LIMIT)
    failed = outcome(box, client.delete_volume("data"))
    assert (failed.status, "is retried" in failed.reason) == (VolumeStatus.DELETING, True)
    release.set()
    until(lambda: not client.volumes())
    assert disks(account) == []

    volume = outcome(box, client.apply_volume(DATA))
    account.refuse("DeleteVolume", "Unheard.Of")
    assert "forgotten, and may remain" in box.run("volumes", "delete", "-y", "--purge", "data").stderr
    assert [each.made_for for each in client.orphans().ours] == [volume.id]
