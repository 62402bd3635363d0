"""The engine's parts while its records are in memory. all_clouds/test_full_disk.py has a disk that is really full."""

import asyncio
import contextlib
import errno
import os
import socket
from functools import partial
from unittest.mock import AsyncMock, MagicMock, Mock

import msgspec
import pytest
from msgspec.structs import replace

from core.engine.accounts import callers
from core.engine.context import EngineContext
from core.engine.managed import policy
from core.engine.managed.controller import ManagedJobController
from core.engine.operations import restart
from core.engine.operations.runner import Runner
from core.engine.rpc.server import Server
from core.store import secret_files
from core.store.records import Store
from skytui.client import wire
from skytui.config import secret_texts
from skytui.home import Home
from skytui.model.errors import BadInput, DiskFull, EngineOutdated
from skytui.model.managed import Attempt, ManagedJob, ManagedRequest
from skytui.model.requests import Caller
from skytui.model.resources import JobRecovery, Resources
from skytui.model.states import JobStatus
from skytui.model.task import Task
from tests.support.waiting import LIMIT

CALLER = Caller(user="u", home="/", cwd="/")


@pytest.fixture
def engine(tmp_path):
    home = Home(tmp_path / "home")
    home.create()
    with contextlib.closing(Store(home.database)) as store:
        yield EngineContext(home, store)


def no_space():
    return Mock(side_effect=OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)))


async def test_a_queued_job_waits_for_disk_space(engine):
    runner, job = Runner(engine), ManagedJob(id=1, submitted_at=0)
    controller, task = ManagedJobController(engine, runner), Task(run="true", resources=(Resources(cloud="nowhere"),))
    records = controller.records
    async with records.submissions.adding(ManagedRequest(tasks=(task,)), CALLER, {}, {}) as submission:
        records.add([job], submission.id)
    engine.store.spool.rewrite("any", write := no_space())
    controller.queue([job])
    assert (records.find(1).status, records.find(1).attempts) == (JobStatus.PENDING, ())
    assert records.find(1).reason.startswith("waiting for disk space")
    write.side_effect = None
    with engine.feed.listen((ManagedJob, 1)) as changed:
        await asyncio.wait_for(changed.wait(), LIMIT)
    assert len(records.find(1).attempts) == 1
    await controller.close()
    await runner.close()


def test_secrets_without_disk_space_are_a_full_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(secret_files, "write_file", no_space())
    with pytest.raises(DiskFull):
        secret_files.SecretFiles(tmp_path, str, "").keep("name", "secret")


@pytest.mark.parametrize(
    ("error", "attempts", "status"),
    [(DiskFull, 1, JobStatus.RECOVERING), (DiskFull, 5, JobStatus.FAILED), (BadInput, 1, JobStatus.FAILED)],
)
def test_a_launch_that_met_a_full_disk_is_tried_again_but_not_for_ever(error, attempts, status):
    attempt = Attempt(stage=0, cluster_id="i", cluster="c", operation_id="o", started_at=0, outcome="not launched")
    job = ManagedJob(id=1, submitted_at=0, attempts=(attempt,) * attempts)
    assert policy.decide(job, JobRecovery(), error("No.").to_failure()).status is status


class Echo:
    def echo(self, caller: Caller) -> str:
        return caller.user


async def call_as(version, *, has_saved):
    """Return an engine's answer to a client of this version."""
    server = Server([Echo()], partial(asyncio.sleep, 0), foreground=False, may_end=lambda: has_saved)
    (reader, writer), far_end = [await asyncio.open_connection(sock=end) for end in socket.socketpair()]
    params = msgspec.json.encode(wire.Params(version=version, caller=CALLER))
    with contextlib.closing(writer):
        writer.write(msgspec.json.encode(wire.Request(method="echo", params=msgspec.Raw(params))) + b"\n")
        await server.serve(lambda caller: caller, *far_end)
        reply = msgspec.json.decode(await reader.readline(), type=wire.Reply)
    if reply.error:
        raise reply.error.data.to_error()
    return msgspec.json.decode(reply.result)


async def test_a_newer_client_replaces_only_an_engine_that_has_saved():
    newer = replace(wire.VERSION, release=(999, 0, 0))
    assert await call_as(newer, has_saved=False) == "u"
    with pytest.raises(EngineOutdated):
        await call_as(newer, has_saved=True)
    with pytest.raises(DiskFull, match="only in its memory"):
        await call_as(replace(newer, protocol=wire.PROTOCOL + 1), has_saved=False)


async def test_no_machine_is_started_before_the_intent_is_saved():
    run = MagicMock(wait_until_saved=AsyncMock(side_effect=DiskFull.at("home")), call_provider=AsyncMock())
    run.watchers.stop, run.placement.stopped = AsyncMock(), False
    with pytest.raises(DiskFull):
        await restart.restart(run, None)
    run.call_provider.assert_not_called()


def test_a_secret_in_settings_waits_in_memory_and_then_lasts_as_long_as_its_call(engine, monkeypatch):
    home, store, flags = engine.home, engine.store, ("docker.run_options=[-e, HF_TOKEN=abc]",)
    with monkeypatch.context() as full:
        full.setattr(callers, "write_file", no_space())
        caller = engine.admit(Caller(user="u", home="/", cwd="/", config_overrides=flags))
        assert not store.save()
    assert caller.config_overrides != flags
    assert secret_texts.restored(home, caller).config_overrides == flags
    assert store.save()
    callers.delete_unused_secrets(home, store, [caller])
    assert [path.read_text() for path in secret_texts.folder(home).iterdir()] == list(flags)
    callers.delete_unused_secrets(home, store, [])
    assert not (secret_texts.unwritten or list(secret_texts.folder(home).iterdir()))
