"""Two workspaces, in two simulated AWS accounts."""

import json
import re

import pytest

from skytui.client.calls import Client
from skytui.model.errors import WrongState
from skytui.model.managed import ManagedRequest, PoolRequest
from tests.fakes.cloud import Fault
from tests.support import managed
from tests.support.waiting import until

WORKSPACES = {"research": {"aws": {"profile": "lab"}}, "onprem": {"aws": {"disabled": True}}}


@pytest.fixture
def lab_account(aws):
    key = aws.new_account()
    write_profiles(aws, lab=key)
    aws.box.configure(workspaces=WORKSPACES)
    yield aws.keys[key]
    write_profiles(aws, lab=key)


def write_profiles(aws, **keys):
    profiles = ({"default": aws.key} | keys).items()
    aws.credentials_file.write_text(
        "".join(f"[{name}]\naws_access_key_id = {key}\naws_secret_access_key = x\n" for name, key in profiles)
    )


def key_of(aws, account):
    return next(key for key, its in aws.keys.items() if its == account)


def accounts_that_got(aws, action):
    return {call.account for call in aws.requests if call.action == action}


def test_a_cluster_keeps_its_account_and_is_never_unseen(aws, lab_account):
    box = aws.box
    own_keys = {"AWS_ACCESS_KEY_ID": aws.key, "AWS_SECRET_ACCESS_KEY": "x"}
    box.run("launch", "-y", "-w", "research", "-c", "dev", "--infra", "aws", env=own_keys)
    assert accounts_that_got(aws, "RunInstances") == {lab_account}

    listed = box.run("status", "-o", "json")
    assert json.loads(listed.stdout) == []
    assert re.search(r"1 cluster in other workspaces \(research\), at \$0\.\d\d an hour", listed.stderr)
    assert "Not included: 1 cluster in other workspaces" in box.run("down", "-a", "-y").stderr
    refusal = box.run("launch", "-y", "-c", "dev", "true", expect=1).stderr
    assert "is in workspace research, and the active one is default. Switch to it (-w research)" in refusal

    box.run("workspace", "use", "research")
    assert [(row["name"], row["workspace"]) for row in box.json("status")] == [("dev", "research")]
    assert box.json("check", "aws")[0]["account"] == lab_account
    info = box.json("workspace", "info")
    assert (info["workspace"], info["keys"]) == ("research", {"aws.profile": "lab"})
    assert [each["clusters"] for each in info["workspaces"]] == [0, 1, 0]

    box.configure(aws={"profile": "default"})  # The workspace is gone, and so are the variables of its launch.
    box.kill_engine()
    assert "no workspace named research" in box.run("launch", "-y", "--infra", "aws", expect=2).stderr
    assert box.run("launch", "-y", "-c", "dev", "echo again").stdout == "again\n"
    box.run("workspace", "use", "--clear")
    box.run("stop", "-y", "dev")
    assert accounts_that_got(aws, "StopInstances") == {lab_account}

    write_profiles(aws, renamed=key_of(aws, lab_account))
    box.configure(workspaces={"research": {"aws": {"profile": "renamed"}}})
    box.run("down", "-y", "dev")
    assert accounts_that_got(aws, "TerminateInstances") == {lab_account}
    assert not aws.leftovers()


def test_work_that_waits_keeps_its_workspace_and_account(aws, lab_account):
    box, task = aws.box, managed.task_on("aws/us-east-1", run="true")
    research = Client(box.client.home, box.caller.choosing("research"))
    research.managed.apply_pool(PoolRequest(name="crew", task=task, workers=0))
    with pytest.raises(WrongState, match="Pool crew is in workspace research"):
        managed.submit(box, task, pool="crew")
    aws.faults.add(Fault.SOLD_OUT)
    (job_id,) = research.managed.launch(ManagedRequest(tasks=(task,))).ids

    box.configure(active_workspace="onprem", workspaces=WORKSPACES | {"research": {"aws": {"profile": "default"}}})
    write_profiles(aws, lab=aws.new_account())
    research.managed.apply_pool(PoolRequest(name="crew", workers=1))
    worker = until(lambda: research.managed.pools()[0].workers)[0]
    with box.client.follow_operation(box.cluster(worker.cluster).launch_id) as progress:
        assert any(f"this was submitted in {lab_account}" in line for each in progress for line in each.lines)
    research.managed.down_pool("crew")

    write_profiles(aws, lab=key_of(aws, lab_account))
    aws.faults.clear()
    job = managed.ended(box, job_id)
    assert (job.status, job.workspace, box.cluster(job.cluster).workspace) == ("SUCCEEDED", "research", "research")
    assert accounts_that_got(aws, "RunInstances") == {lab_account}


def test_checks_plans_orphans_and_volumes_follow_the_workspace(aws, lab_account):
    box = aws.box
    (checked,) = box.json("check", "aws", "-w", "onprem")
    assert not checked["enabled"]
    assert "Workspace onprem has aws disabled" in checked["reason"]
    assert "has aws disabled" in box.run("launch", "--dryrun", "--infra", "aws", "-w", "onprem", expect=1).stderr
    assert "Did you mean research?" in box.run("status", "-w", "reserch", expect=2).stderr
    box.run("orphans", "--dryrun", "-w", "onprem")
    assert not aws.requests
    box.run("orphans", "--dryrun", "-w", "research")
    assert accounts_that_got(aws, "DescribeInstances") == {lab_account}

    volume = ("volumes", "apply", "-y", "-n", "data", "--type", "aws-ebs", "--infra", "aws/us-east-1", "--size", "9Gi")
    assert box.json(*volume, "-w", "research")["workspace"] == "research"
    assert "Volume data is in workspace research" in box.run(*volume, expect=1).stderr
    assert "1 volume in other workspaces (research), at" in box.run("volumes", "ls").stderr
    box.configure()
    box.run("volumes", "delete", "-y", "data")
    assert accounts_that_got(aws, "CreateVolume") == accounts_that_got(aws, "DeleteVolume") == {lab_account}
