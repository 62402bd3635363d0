"""Launches on the simulated AWS, whose machines boot our user data under the real cloud-init and systemd."""

import json
import re
import time

import pytest

from skytui.model.requests import LaunchRequest
from skytui.model.resources import Autostop, Resources
from skytui.model.task import Task
from tests.fakes.emulated import BOOT_LIMIT
from tests.support.clouds import becomes
from tests.support.waiting import until

pytestmark = pytest.mark.timeout(3 * BOOT_LIMIT)
IDLE = 180
LATE = 120  # Cron looks once a minute, and an emulated machine is slow to shut down.
LOOK_AROUND = """
echo "init: $(cat /proc/1/comm), files: $(ulimit -Sn)"
apt-config dump APT::Periodic::Enable
busctl get-property org.freedesktop.login1 /org/freedesktop/login1 org.freedesktop.login1.Manager RemoveIPC
echo begun; sleep infinity
"""


def daemon_of(vm):
    return vm.root("pgrep --oldest --full 'skytui-agent.* daemon$'", check=False).strip()


def countdown_of(vm):
    return json.loads(vm.root("cat /home/ubuntu/.skytui-node/*/countdown.json"))


def seconds_up_at_power_off(vm):
    """The kernel prints this only after systemd has shut down in order."""
    return float(re.search(r"\[ *([\d.]+)\] reboot: Power down", vm.console)[1])


def test_a_job_runs_and_its_timer_outlasts_the_engine_the_daemon_a_wrong_clock_and_a_reboot(aws):
    box = aws.box
    box.launch("a", "aws", autostop=Autostop(idle_minutes=IDLE / 60, down=True), run=LOOK_AROUND)
    log = box.wait_for_output("a", "begun")
    assert log.splitlines() == ["init: systemd, files: 1048576", 'APT::Periodic::Enable "0";', "b false", "begun"]
    (vm,) = aws.machines().values()
    box.kill_engine()
    assert "Valid cloud-config" in vm.root("cloud-init status --wait; cloud-init schema --system")

    first = daemon_of(vm)
    assert first and countdown_of(vm)["held_by"] == "job"
    killed_at = time.time()
    vm.root("pkill -KILL -u ubuntu")
    until(lambda: daemon_of(vm) not in ("", first) and countdown_of(vm)["fires_at"], 2 * LATE)
    due = time.time() + IDLE

    # Nothing sets the hardware clock, so the reboot undoes this change.
    vm.root("""
        date --set '+1 day'
        until grep -q '"shift": -86' /home/ubuntu/.skytui-node/*/clock.json; do sleep 1; done
        systemd-run --on-active=1 systemctl reboot""")
    until(lambda: vm.console.count("Linux version") == 2 or not vm.is_on, BOOT_LIMIT)
    assert abs(int(vm.root("date +%s")) - time.time()) < LATE
    vm.root("until systemctl is-active skytui-backstop; do sleep 2; done")
    vm.root("until systemctl is-active cron; do sleep 2; done")
    until(lambda: not vm.is_on, max(due - time.time(), 0) + 2 * LATE)
    assert time.time() > killed_at + IDLE and seconds_up_at_power_off(vm)
    until(lambda: not aws.machines())
    becomes(box, "a", "TERMINATED", "autodown")


def test_a_machine_whose_engine_died_before_first_contact_powers_off_whatever_its_clock_says(aws):
    box, idle, patience = aws.box, 60, 60
    box.configure(provision={"agent_timeout": patience})
    aws.on_call = lambda moment, name: (moment, name) == ("after", aws.create_call) and box.kill_engine()
    task = Task(run="true", resources=(Resources(cloud="aws"),))
    box.client.launch(LaunchRequest(task=task, cluster="a", autostop=Autostop(idle_minutes=idle / 60)))
    ((provider_id, vm),) = until(aws.machines, BOOT_LIMIT).items()
    aws.on_call = lambda moment, name: None

    vm.root("until systemctl is-active skytui-backstop; do sleep 1; done; date --set '-1 day'")
    started = vm.root("systemctl show --value --property ExecMainStartTimestampMonotonic skytui-backstop")
    assert not vm.root("ls -d /home/*/.skytui-node 2>/dev/null", check=False)
    until(lambda: not vm.is_on, idle + patience + 2 * LATE)
    assert seconds_up_at_power_off(vm) >= int(started) / 1e6 + idle + patience - 1
    until(lambda: aws.machines() and aws.server(provider_id).state == "stopped")
