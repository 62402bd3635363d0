"""A `down`, `stop` or `cancel` that the engine dies over goes to the next one, and means what it meant at first."""

import os
import signal
from functools import partial

import pytest

import skytui
from core.engine.rpc.server import Server
from skytui.client.calls import Client
from skytui.model.errors import EngineLost
from skytui.model.managed import PoolRequest
from tests.support.app_pilot import open_app
from tests.support.clouds import becomes
from tests.support.managed import ended, running, submit, task_on
from tests.support.waiting import until


def _die_at(moment, method):
    answer = Server._call

    def die_if(now, request):
        if (now, request.method) == (moment, method):
            os.kill(os.getpid(), signal.SIGKILL)

    async def call(self, request, *rest):
        die_if("before", request)
        result = await answer(self, request, *rest)
        die_if("after", request)
        return result

    Server._call = call


def doom(box, moment, method):
    """Start an engine that dies just before or after it carries out one call. Return a check that it has."""
    box.client.stop_engine()
    assert box.fork_engine(partial(_die_at, moment, method))
    pid = box.client.engine_status().pid
    return lambda: box.client.engine_status().pid != pid


@pytest.mark.parametrize("moment", ["before", "after"])
async def test_each_is_carried_out_once_by_the_next_engine(sandbox, moment):
    box = sandbox
    box.launch("c", run="sleep 600")
    box.exec("c", "sleep 600")
    died = doom(box, moment, "cancel")
    box.run("cancel", "-y", "c")
    assert died()
    assert [job.status.ended for job in box.client.jobs("c")] == [False, True]

    died = doom(box, moment, "stop")
    skytui.Client().stop("c")
    assert died()
    assert box.cluster("c").status == "STOPPED"

    died = doom(box, moment, "down")
    async with open_app(box.client) as user:
        await user.selects("STOPPED")
        await user.press("ctrl+d", "y")
        await user.sees("No clusters")
    assert died()
    becomes(box, "c", "TERMINATED")
    assert sorted(each.kind for each in box.client.operations()) == ["cancel", "down", "exec", "launch", "stop"]


def test_managed_jobs_and_pools_are_ended_by_the_next_engine(sandbox):
    box = sandbox
    box.client.managed.apply_pool(PoolRequest(name="p", task=task_on("local")))
    found = running(box, submit(box, task_on("", run="sleep 600"), pool="p"))
    died = doom(box, "before", "cancel_managed")
    box.client.managed.cancel([found.id])
    assert died()
    assert ended(box, found.id).status == "CANCELLED"
    died = doom(box, "before", "down_pool")
    box.client.managed.down_pool("p")
    assert died()
    until(lambda: not box.client.managed.pools())


def interrupted_by(box, method, meanwhile):
    """Return a client whose first `method` is lost on its way, while someone else does `meanwhile`."""
    client, pending = Client(box.home, box.caller), [meanwhile]
    really_open = client._engine.open

    def open_call(name, item_type, **arguments):
        if name == method and pending:
            pending.pop()()
            raise EngineLost("The engine stopped.")
        return really_open(name, item_type, **arguments)

    client._engine.open = open_call
    return client


def test_what_is_sent_again_spares_newer_jobs_and_clusters_and_older_jobs(sandbox):
    box = sandbox

    def unfinished():
        return [job.id for job in box.client.jobs("c") if not job.status.ended]

    def replace_the_latest_job():
        box.finish(box.client.cancel("c"))
        box.exec("c", "sleep 600")

    def replace_the_cluster():
        box.finish(box.client.down("c"))
        box.launch("c")

    box.launch("c", run="sleep 600")
    box.exec("c", "sleep 600")
    box.finish(interrupted_by(box, "cancel", replace_the_latest_job).cancel("c"))
    assert unfinished() == [1, 3]
    box.finish(interrupted_by(box, "cancel", partial(box.exec, "c", "sleep 600")).cancel("c", everything=True))
    assert unfinished() == [4]
    box.finish(interrupted_by(box, "down", replace_the_cluster).down("c"))
    assert [each.status for each in box.client.clusters(ended=True)] == ["TERMINATED", "UP"]
