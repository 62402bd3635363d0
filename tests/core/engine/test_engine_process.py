import os
import shutil
import socket
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from skytui import programs
from skytui.client import engine_process, wire
from skytui.client.calls import Client
from skytui.client.engine_process import lock_is_held
from skytui.client.stream import Stream
from skytui.model.errors import EngineError
from skytui.model.offer import Plan
from skytui.model.requests import LaunchRequest
from skytui.model.resources import Resources
from skytui.model.states import ClusterStatus
from skytui.model.task import Task
from tests.support.processes import alive, gate
from tests.support.sandbox import Sandbox
from tests.support.waiting import until


def pid(box):
    return Client(box.home, box.caller).engine_status().pid


def race(box, count):
    """Run commands that all reach the engine at the same moment. They are forks, which saves most of the time."""
    script = f"""
import os, sys
from tui.commands import group, main
from tui.commands.clusters import status
gate, opener = os.pipe()
for _ in range({count}):
    if not os.fork():
        os.close(opener)
        os.read(gate, 1)
        main.main()
os.close(opener)
sys.exit(any([os.wait()[1] for _ in range({count})]))
"""
    command = [sys.executable, "-c", script, "status", "-o", "json"]
    done = subprocess.run(command, env=box.env, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert (done.returncode, done.stderr, done.stdout.count("[]")) == (0, "", count)


def starts(box):
    return box.home.engine_log.read_text().count("started as process")


def test_twenty_commands_that_race_start_one_engine_in_a_new_home_and_after_a_kill(sandbox):
    sandbox.home.root.rmdir()
    race(sandbox, 20)
    assert starts(sandbox) == 1
    sandbox.kill_engine()
    race(sandbox, 20)
    assert starts(sandbox) == 2


def test_an_engine_keeps_to_its_own_code_until_a_command_after_an_upgrade_replaces_it(sandbox):
    box, installed = sandbox, sandbox.root / "installed"
    for package in ("core", "skytui"):
        shutil.copytree(Path(programs.INSTALL_ROOT, package), installed / package)
    start = "from skytui.programs import run; run('core.engine.main')"
    with box.home.engine_log.open("ab") as log:
        command = [*engine_process.IN_BACKGROUND, sys.executable, "-c", start, box.home.root]
        subprocess.run(command, cwd=installed, env=box.env, stdout=subprocess.PIPE, stderr=log)
    first = pid(box)
    (installed / "core/provision/local/provider.py").write_text("from core.engine.state.records import SomethingNew\n")
    (installed / "core/agent/methods.py").write_text("raise SystemExit('speaks another protocol')\n")
    (installed / "core/provision/local/node.py").unlink()

    # A client of another machine replaces no engine, and so stands for the work that goes on between commands.
    with socket.socket(socket.AF_UNIX) as remote:
        remote.connect(str(box.home.remote_socket()))
        remote.makefile("rb", buffering=0).readline()
        request = LaunchRequest(task=Task(resources=(Resources(cloud="local"),)))
        plan = Stream(remote, wire.call_line("plan", box.caller, {"request": request}), Plan).result()
    assert [offer.cloud for offer in plan.offers] == ["local"]
    assert pid(box) == first

    until(lambda: box.client.clusters() == [] and pid(box) != first)
    second = pid(box)
    assert not engine_process.stop(box.home, if_outdated=True).running, "a slower command's turn"
    assert (pid(box), starts(box)) == (second, 2)


def test_a_long_home_with_spaces_works_and_is_private(tmp_path):
    box = Sandbox(tmp_path / ("a long name 100% " * 8).strip())
    try:
        box.launch("c", num_nodes=2, run="echo hi")
        assert box.output("c", rank=1) == b"hi\n"
        assert box.run("ssh", "c-worker1", "--", "echo in").stdout == "in\n"
        for folder in (box.home.root, box.home.socket().parent):
            assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    finally:
        box.close()


def test_the_engine_stays_for_a_running_job_and_then_leaves_the_cluster_alone(sandbox):
    box = sandbox
    box.configure(engine={"idle_timeout": 1})
    box.launch("c", run=f"sleep 4; touch '{box.project}/slept'; {gate(box.project / 'go')}")
    engine = pid(box)
    until((box.project / "slept").exists)
    assert alive(engine)
    (box.project / "go").touch()
    until(lambda: not alive(engine))
    assert box.cluster("c").status is ClusterStatus.UP


def test_only_a_newer_client_replaces_the_engine(sandbox, monkeypatch):
    client = sandbox.client
    first = pid(sandbox)
    monkeypatch.setattr(wire, "VERSION", wire.Version(wire.PROTOCOL, (0, 0, 0)))
    assert client.clusters() == []
    monkeypatch.setattr(wire, "VERSION", wire.Version(wire.PROTOCOL - 1, (0, 0, 0)))
    with pytest.raises(EngineError, match="Upgrade skytui"):
        client.clusters()
    assert pid(sandbox) == first
    monkeypatch.setattr(wire, "VERSION", wire.Version(wire.PROTOCOL, (999, 0, 0)))
    with pytest.raises(EngineError, match="older than this command"):  # What it starts is this version again.
        client.clusters()
    assert pid(sandbox) not in (first, None)
    monkeypatch.undo()


def test_the_engine_replaces_a_socket_that_was_cleaned_away_and_leaves_with_its_home(sandbox):
    client = sandbox.client
    first = pid(sandbox)
    os.unlink(sandbox.home.socket())
    assert client.clusters() == []
    assert pid(sandbox) == first
    shutil.rmtree(sandbox.home.root)
    until(lambda: not alive(first))
    assert not lock_is_held(sandbox.home)


def test_a_broken_config_refuses_launches_but_not_teardowns(sandbox):
    sandbox.launch("c")
    sandbox.home.config.write_text("provision: [")
    assert "config.yaml:" in sandbox.run("launch", "-y", "--infra", "local", "true", expect=2).stderr
    sandbox.run("down", "-y", "c")
    assert sandbox.client.clusters() == []


def test_a_watch_gets_what_is_stored_and_then_the_news(sandbox):
    sandbox.launch("old", run="true")
    sandbox.finish(sandbox.client.down("old"))
    with sandbox.client.watch() as watch:
        changes = iter(watch)
        live, jobs, ended = next(changes), next(changes), next(changes)
        assert (live.clusters, jobs.jobs[0].cluster, ended.clusters[0].name) == ((), "old", "old")
        assert live.backlog and jobs.backlog and ended.backlog
        sandbox.launch("new", run="true")
        news = next(change for change in changes if any(job.status.ended for job in change.jobs))
        assert not news.backlog
