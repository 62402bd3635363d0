"""The engine's parts while its records are in memory. clouds/test_full_disk.py has a disk that is really full."""

import asyncio
import contextlib
import errno
import os
from functools import partial
from unittest.mock import AsyncMock, MagicMock, Mock

import pytest
from msgspec.structs import replace

from core.engine.accounts import config_secrets
from core.engine.context import EngineContext
from core.engine.managed import supervisor
from core.engine.managed.controller import ManagedJobController
from core.engine.operations import restart
from core.engine.rpc import server
from core.engine.state import launch_limiter
from core.store import secret_files
from core.store.records import Store
from skytui.client import wire
from skytui.config import secret_texts
from skytui.home import Home
from skytui.model.errors import BadInput, DiskFull, EngineOutdated
from skytui.model.managed import Attempt, ManagedJob
from skytui.model.requests import Caller
from skytui.model.states import JobStatus
from skytui.model.task import Task


@pytest.fixture
def engine(tmp_path):
    home = Home(tmp_path / "home")
    home.create()
    with contextlib.closing(Store(home.database)) as store:
        yield EngineContext(home, store)


def no_room():
    return Mock(side_effect=OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)))


async def test_a_queued_job_waits_for_room(engine, monkeypatch):
    monkeypatch.setattr(launch_limiter, "_PAUSE_FOR_REPAIR", 0)
    scheduler, start, begun = ManagedJobController(engine, Mock()), Mock(), asyncio.Event()
    scheduler._supervise = lambda job_id: begun.set()
    scheduler.records.jobs[1] = ManagedJob(id=1, submitted_at=0)
    engine.store.spool.rewrite("any", write := no_room())
    engine.launch_limiter.queue(1, 0, partial(scheduler._begin, 1, start))
    engine.launch_limiter.grant()
    job = scheduler.records.jobs[1]
    assert (job.status, start.called) == (JobStatus.PENDING, False)
    assert job.reason.startswith("waiting for room")
    write.side_effect = None
    await begun.wait()
    start.assert_called_once()


def test_secrets_without_room_are_a_full_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(secret_files, "write_file", no_room())
    with pytest.raises(DiskFull):
        secret_files.SecretFiles(tmp_path, str, "").keep("name", "secret")


@pytest.mark.parametrize(
    ("error", "attempts", "status"),
    [(DiskFull, 1, JobStatus.RECOVERING), (DiskFull, 5, JobStatus.FAILED), (BadInput, 1, JobStatus.FAILED)],
)
def test_a_launch_that_lacked_room_is_tried_again_but_not_for_ever(error, attempts, status):
    attempt = Attempt(stage=0, cluster_id="i", cluster="c", operation_id="o", started_at=0, outcome="not launched")
    grip = Mock(job=ManagedJob(id=1, submitted_at=0, attempts=(attempt,) * attempts))
    grip.submission.request.tasks, grip.operation.failure = (Task(),), error("No.").to_failure()
    assert supervisor._decide(grip).status is status


def test_a_newer_client_replaces_only_an_engine_that_has_saved():
    newer = replace(wire.VERSION, release=(999, 0, 0))
    server._check_version(newer, may_end=lambda: False)
    with pytest.raises(EngineOutdated):
        server._check_version(newer, may_end=lambda: True)
    with pytest.raises(DiskFull, match="only in its memory"):
        server._check_version(replace(newer, protocol=wire.PROTOCOL + 1), may_end=lambda: False)


async def test_no_machine_is_started_before_the_intent_is_saved():
    run = MagicMock(until_saved=AsyncMock(side_effect=DiskFull.at("home")), at_provider=AsyncMock())
    with pytest.raises(DiskFull):
        await restart._start(run)
    run.at_provider.assert_not_called()


def test_a_secret_in_settings_waits_in_memory_and_then_lasts_as_long_as_its_call(engine, monkeypatch):
    home, store, flags = engine.home, engine.store, ("docker.run_options=[-e, HF_TOKEN=abc]",)
    with monkeypatch.context() as full:
        full.setattr(config_secrets, "write_file", no_room())
        caller = engine.admit(Caller(user="u", home="/", cwd="/", config_overrides=flags))
        assert not store.save()
    assert caller.config_overrides != flags
    assert secret_texts.restored(home, caller).config_overrides == flags
    assert store.save()
    config_secrets.delete_unused(home, store, [caller])
    assert [path.read_text() for path in secret_texts.folder(home).iterdir()] == list(flags)
    config_secrets.delete_unused(home, store, [])
    assert not (secret_texts.unwritten or list(secret_texts.folder(home).iterdir()))
