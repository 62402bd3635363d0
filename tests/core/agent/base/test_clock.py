"""Setting a node's wall clock changes no duration."""

import os
import sys
import time

import pytest

from core.agent.base import clock
from core.agent.base.folder import NodeFolder, read_json
from core.agent.jobs.journal import Journal
from core.agent.lifecycle import autostop, budget, shutdown
from core.provision.base import own_hardware
from core.provision.contract import Machine
from core.remote.target import SshTarget

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="other systems have only `local` nodes")
SETTINGS = {"nodes": [{"id": "n"}]}


@pytest.fixture
def set_clock(monkeypatch):
    real = time.time
    return lambda ahead: monkeypatch.setattr(time, "time", lambda: real() + ahead)


@pytest.fixture
def folder(tmp_path, set_clock):
    folder = NodeFolder("n", str(tmp_path))
    os.makedirs(folder.root)
    set_clock(-7200)
    clock.keep(folder)
    return folder


def test_a_corrected_clock_fires_no_timer_and_time_that_passes_does(folder, set_clock, monkeypatch):
    fired, uptime = [], clock._uptime
    monkeypatch.setattr(
        "core.agent.lifecycle.timer_ending.end_cluster", lambda _, __, reason, *rest: fired.append(reason)
    )
    budget.arm(folder, {"deadline": clock.now(folder) + 3600, "reason": "budget", "down": False})
    autostop.arm(folder, {"idle_minutes": 60, "down": False, "wait_for": "jobs", "hook": None})
    timers = budget.BudgetTimer(folder), autostop.IdleTimer(folder, Journal(folder))
    for ahead in (-7200, 0, -86400):
        set_clock(ahead)
        clock.keep(folder)
        assert not any(timer.tick(SETTINGS) for timer in timers)
    monkeypatch.setattr(clock, "_uptime", lambda: uptime() + 3601)
    assert all(timer.tick(SETTINGS) for timer in timers)
    assert fired == ["budget", "autostop after 60 idle minutes"]


def test_the_time_goes_on_over_a_correction_and_a_reboot(folder, set_clock, monkeypatch):
    shutdown.mark_halted(folder, "stopped", down=False)
    set_clock(0)
    clock.keep(folder)
    monkeypatch.setattr(clock, "_boot_id", lambda: "the next")
    monkeypatch.setattr(clock, "_uptime", lambda: 5)
    set_clock(600)
    clock.keep(folder)
    assert clock.now(folder) - read_json(folder.halted)["at"] == pytest.approx(600, abs=30)
    seen = own_hardware.machine_status(Machine(id="n", ssh=SshTarget(host="", user="")), shutdown.condition(folder))
    assert time.time() - seen.since == pytest.approx(600, abs=30)


@pytest.mark.parametrize("change", [86400, -86400, 900])
@pytest.mark.parametrize("lasts", [True, False])
def test_the_time_goes_on_whether_or_not_a_reboot_undoes_a_change(folder, set_clock, monkeypatch, change, lasts):
    """`date --set` leaves the hardware clock alone, from which a boot takes the time."""
    start, uptime = clock.now(folder), clock._uptime
    for passed in (0, 5000):
        monkeypatch.setattr(clock, "_uptime", lambda passed=passed: uptime() + passed)
        set_clock(-7200 + change + passed)
        clock.keep(folder)
    monkeypatch.setattr(clock, "_boot_id", lambda: "the next")
    set_clock(-7200 + change * lasts + 5100)
    clock.keep(folder)
    assert clock.now(folder) - start == pytest.approx(5100, abs=30)
