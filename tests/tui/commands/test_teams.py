"""Several people on one engine."""

import json
import re
from functools import partial

import pytest
from msgspec.structs import replace

from skytui.client.calls import Client
from skytui.model.managed import ManagedRequest, PoolRequest
from skytui.model.requests import LaunchRequest
from skytui.model.volume import Volume, VolumeSpec
from tests.support.managed import task_on


@pytest.fixture
def ada(sandbox):
    return Client(sandbox.client.home, replace(sandbox.caller, user="ada", is_named_user=True))


@pytest.fixture
def as_bob(sandbox):
    return partial(sandbox.run, env={"SKYTUI_USER": "bob"})


def listed(done, key="name"):
    return [row[key] for row in json.loads(done.stdout)]


def test_one_person_with_two_lognames_is_one_person(sandbox):
    sandbox.launch("dev")
    as_root = partial(sandbox.run, env={"LOGNAME": "root"})
    status = as_root("status")
    assert ("dev" in status.stdout, "USER" in status.stdout, status.stderr) == (True, False, "")
    assert as_root("exec", "dev", "echo unasked").stdout == "unasked\n"
    assert [(each["name"], each["clusters"]) for each in sandbox.json("users")] == [("First.Last", ["dev"])]
    assert as_root("down", "-a", input="y\n").stderr.startswith("Tear down dev?")
    events = [(event.status, event.owner) for event in sandbox.client.events("dev")]
    assert events == [
        ("LAUNCHING", "First.Last"),
        ("UP", "First.Last"),
        ("TERMINATING", "root"),
        ("TERMINATED", "root"),
    ]


def test_someone_elses_cluster_is_listed_on_request_and_touched_only_after_a_question(sandbox, ada, as_bob):
    sandbox.finish(ada.launch(LaunchRequest(task=task_on("local", run="sleep 600"), cluster="hers")))
    mine = as_bob("status", "-o", "json")
    assert (listed(mine), mine.stderr) == ([], "Not listed: 1 cluster of other people (ada). Add -u for those.\n")
    assert re.search(r"USER.*\nhers .* ada ", as_bob("status", "-u").stdout)
    assert "Not included: 1 cluster of other people" in as_bob("down", "-a", "-y").stderr
    assert "No cluster matches" in as_bob("stop", "-y", "h*").stderr
    for command in ("stop hers", "down -u", "start -f hers", "autostop hers", "exec hers true", "launch -c hers true"):
        assert "hers belongs to ada." in as_bob(*command.split(), input="\n", expect=1).stderr, command
    assert "job 1 on hers belongs to ada." in as_bob("cancel", "hers", "1", input="\n", expect=1).stderr
    assert [each.kind for each in ada.operations()] == ["launch"]

    as_bob("exec", "-y", "-d", "hers", "sleep 600")
    assert listed(as_bob("queue", "-o", "json"), "id") == [2]
    as_bob("cancel", "-y", "-a", "hers")
    assert [(job.owner, job.status.ended) for job in ada.jobs("hers")] == [("ada", False), ("bob", True)]
    sandbox.kill_engine()
    users = [(each["name"], each["is_me"], each["clusters"]) for each in sandbox.json("users")]
    assert users == [("First.Last", True, []), ("ada", False, ["hers"]), ("bob", False, [])]
    as_bob("down", "-y", "hers")
    assert ada.events("hers")[-1].owner == "bob"


def test_someone_elses_managed_jobs_pools_and_volumes(sandbox, ada, as_bob):
    ada.managed.apply_pool(PoolRequest(name="crew", task=task_on("local"), workers=0))
    queued = ManagedRequest(tasks=(task_on("local", run="true"),), pool="crew")
    ada.managed.launch(queued)
    sandbox.client.managed.launch(queued)
    list(ada.follow(Volume, ada.apply_volume(VolumeSpec(name="data", type="local-folder", cloud="local")).id))

    assert listed(sandbox.run("jobs", "queue", "-l", "1", "-o", "json"), "id") == [2]
    sandbox.run("jobs", "cancel", "-a", "-y")
    assert [job.owner for job in ada.managed.jobs(ended=False)] == ["ada"]
    assert "1 unfinished job of other people (ada)" in as_bob("jobs", "queue").stderr
    for command, whose in {
        "jobs cancel 1": "job 1",
        "jobs pool down crew": "crew",
        "volumes delete data": "data",
    }.items():
        assert f"{whose} belongs to ada." in as_bob(*command.split(), input="\n", expect=1).stderr
    as_bob("jobs", "pool", "down", "-a", "-y", "--cancel-jobs")
    as_bob("volumes", "delete", "-a", "-y")
    assert [each.status for each in (*ada.managed.pools(), *ada.volumes())] == ["READY", "READY"]
    as_bob("jobs", "cancel", "-u", "-y")
    assert not ada.managed.jobs(ended=False)
