"""An engine that is stopped or hung."""

import asyncio
import os
import signal

import pytest

import skytui
from skytui.client import engine_process, liveness
from skytui.client.calls import Client
from skytui.model.errors import EngineFrozen
from tests.support.app_pilot import open_app


@pytest.fixture
def quick_checks(monkeypatch):
    monkeypatch.setattr(liveness, "QUIET", 0.1)


async def test_everyone_is_told_and_nothing_that_failed_runs_later(sandbox, quick_checks):
    sandbox.launch("dev", run="sleep 1; echo late")
    assert sandbox.output("dev") == b"late\n", "a call may be quiet for longer than the checks are apart"
    pid = sandbox.client.engine_status().pid
    async with open_app(sandbox.client, size=(160, 30)) as user:
        os.kill(pid, signal.SIGSTOP)
        try:
            status = sandbox.spawn("status", text=True)
            with pytest.raises(skytui.SkytuiError, match=f"kill -CONT {pid}"):
                skytui.Client().down("dev")
            with pytest.raises(EngineFrozen):
                skytui.Client().exec(skytui.Task.from_command("#" + "x" * 100_000 + "\n" * 900_000 + "ls"), "dev")
            await user.sees("engine frozen", "is suspended")
            assert "is suspended" in (await asyncio.to_thread(status.communicate))[1] and status.returncode == 1
        finally:
            os.kill(pid, signal.SIGCONT)
        await user.is_told("running again")
    assert [operation.kind for operation in sandbox.client.operations("dev")] == ["launch"]

    os.kill(pid, signal.SIGSTOP)
    assert "has stopped" in sandbox.run("engine", "stop").stderr
    assert sandbox.client.engine_status().pid != pid


def test_one_that_hangs_with_a_full_queue_is_killed(sandbox, quick_checks, monkeypatch):
    pid, client = sandbox.client.engine_status().pid, Client(sandbox.home, sandbox.caller)
    monkeypatch.setattr(engine_process, "_is_stopped", lambda _: False)  # So that it looks like a deadlock.
    monkeypatch.setattr(engine_process, "_HUNG_AFTER", liveness.QUIET)
    os.kill(pid, signal.SIGSTOP)
    try:
        with pytest.raises(EngineFrozen, match="has not answered"):
            for _ in range(10_000):
                engine_process.connect(sandbox.home).close()
    finally:
        assert client.stop_engine().pid == pid
    assert not engine_process.lock_is_held(sandbox.home)
