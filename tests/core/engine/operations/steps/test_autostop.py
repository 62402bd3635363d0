import json
import os
import signal
import subprocess
import time

from skytui.model.resources import Autostop
from skytui.model.states import ClusterStatus, JobStatus
from tests.support.processes import gate, of_node
from tests.support.waiting import until

AT_ONCE = Autostop(idle_minutes=0)


def held_by(box):
    timer = box.cluster("c").timer
    return timer and timer.held_by


def stays_held(box, holder):
    """For longer than the timer would take."""
    until(lambda: held_by(box) == holder)
    deadline = time.time() + 4.5
    until(lambda: held_by(box) != holder or time.time() > deadline)
    return held_by(box) == holder and box.cluster("c").status is ClusterStatus.UP


def log_in(box, node="c"):
    command = box.client.ssh_command(node)
    session = subprocess.Popen([*command, "echo in; cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert session.stdout.readline() == b"in\n"
    return session


def test_setup_and_a_login_hold_the_timer_and_it_fires_with_the_engine_off(sandbox):
    box = sandbox
    hook = Autostop(idle_minutes=0, hook=f"pwd >'{box.project}/hook'")
    box.launch("c", num_nodes=2, autostop=hook, setup=gate(box.project / "go"), run="echo done")
    assert stays_held(box, "job")
    nodes = box.cluster("c").nodes
    with log_in(box):
        (box.project / "go").touch()
        assert stays_held(box, "ssh")
        box.client.stop_engine()
    until(lambda: not any(map(of_node, nodes)))
    assert (box.project / "hook").read_text().endswith("sky_workdir\n")
    until(lambda: box.cluster("c").status is ClusterStatus.STOPPED)
    assert box.cluster("c").reason == "autostop after 0 idle minutes"

    box.finish(box.client.start("c"))
    assert box.cluster("c").autostop == hook
    until(lambda: held_by(box) == "launch")


def test_a_login_on_a_worker_holds_it_too(sandbox):
    sandbox.launch("c", num_nodes=2)
    with log_in(sandbox, "c-worker1"):
        sandbox.finish(sandbox.client.set_autostop("c", AT_ONCE))
        until(lambda: held_by(sandbox) == "ssh")
        assert sandbox.cluster("c").status is ClusterStatus.UP


def test_autodown_with_the_engine_off_keeps_the_logs_for_the_next_one(sandbox):
    box = sandbox
    box.launch(
        "c", autostop=Autostop(idle_minutes=0, down=True), run=f"touch data; {gate(box.project / 'go')}; echo unseen"
    )
    home, node = box.node_home("c"), box.cluster("c").nodes[0]
    box.client.stop_engine()
    (box.project / "go").touch()
    until(lambda: not of_node(node))
    assert not (home / "sky_workdir").exists()
    until(lambda: not box.client.clusters())
    assert box.cluster("c").reason == "autodown after 0 idle minutes"
    assert (box.output("c"), box.client.job("c").status) == (b"unseen\n", JobStatus.SUCCEEDED)
    assert not home.exists()


def test_autodown_while_the_engine_watches(sandbox):
    sandbox.launch("c", num_nodes=2, autostop=Autostop(idle_minutes=0, down=True), run="echo seen")
    until(lambda: not sandbox.client.clusters())
    assert "autodown" in sandbox.cluster("c").reason
    assert sandbox.output("c", rank=1) == b"seen\n"
    assert not list(sandbox.home.local_nodes.glob("c-*"))


def test_wait_for_none_ends_a_running_job(sandbox):
    sandbox.launch("c", autostop=Autostop(idle_minutes=0, wait_for="none"), run="sleep 600")
    job = sandbox.ended_job("c")
    assert (job.status, job.reason) == (JobStatus.CANCELLED, "autostop after 0 idle minutes")
    until(lambda: sandbox.cluster("c").status is ClusterStatus.STOPPED)


def test_the_countdown_restarts_with_each_job_and_can_be_turned_off(sandbox):
    box = sandbox

    def fires_at():
        timer = box.cluster("c").timer
        return (timer and timer.fires_at) or 0

    began = time.time()
    box.launch("c", autostop=Autostop(idle_minutes=10))
    first = until(fires_at)
    assert began + 600 <= first <= time.time() + 600
    box.exec("c", "true")
    until(lambda: fires_at() > first)
    box.launch("c", run="true")
    assert box.cluster("c").autostop == Autostop(idle_minutes=10)
    box.finish(box.client.set_autostop("c", None))
    (countdown,) = box.node_home("c").glob(".skytui-node/*/countdown.json")
    until(lambda: json.loads(countdown.read_text()) is None and box.cluster("c").timer is None)


def test_an_autodown_does_not_fire_on_the_jobs_that_a_stop_has_ended(sandbox):
    box, engine = sandbox, sandbox.client.engine_status().pid
    run = f"trap 'kill -STOP {engine}; exit' TERM; echo begun; sleep 600 & wait"
    box.launch("c", autostop=Autostop(idle_minutes=0, down=True), run=run)
    box.wait_for_output("c", "begun")
    until(lambda: held_by(box) == "job")
    (countdown,) = box.home.local_nodes.glob("*/.skytui-node/*/countdown.json")
    try:
        stop = box.client.stop("c")
        until(lambda: json.loads(countdown.read_text())["held_by"] != "job")
        assert json.loads(countdown.read_text())["fires_at"] is None
    finally:
        os.kill(engine, signal.SIGCONT)
    box.finish(stop)
    assert box.cluster("c").status is ClusterStatus.STOPPED
    assert not any(countdown.with_name("holds").iterdir())
