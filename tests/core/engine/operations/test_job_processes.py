"""What becomes of a job's processes and files when it kills the agent, fails at once, or prints its secrets."""

import os
import resource
import signal
import subprocess
import sys

import pytest

from core.agent.base import processes
from core.agent.environment.scripts import Script
from skytui.model.managed import PoolRequest
from skytui.model.resources import Amount, Resources
from skytui.model.states import JobStatus
from skytui.model.task import Hook
from tests.support import managed
from tests.support.processes import alive, gate
from tests.support.waiting import until

# A script's parent is a shell. Above that are the rank and, on the head, the driver.
ANCESTORS = "rank=$(ps -o ppid= $PPID); driver=$(ps -o ppid= $rank)"
TOKEN = "hf_tok'en_5527"


@pytest.mark.parametrize(
    ("victims", "status", "reason"),
    [
        ("$PPID", JobStatus.FAILED, "exited with code 137"),
        ("$rank", JobStatus.FAILED, "agent was killed"),
        ("$driver", JobStatus.FAILED, "agent was killed"),
        ("$driver $rank", JobStatus.LOST, "agent was killed"),
    ],
)
def test_a_job_that_kills_what_is_above_it_is_ended_and_no_other_is(box, tmp_path, victims, status, reason):
    other = box.exec("c", gate(tmp_path / "go")).job_id
    run = f"{ANCESTORS}; sleep 600 & echo $$ $! >{tmp_path}/pids; kill -9 {victims}; wait"
    job = box.ended_job("c", box.exec("c", run).job_id)
    assert (job.status, reason in job.reason) == (status, True), job.reason
    assert not alive(*(tmp_path / "pids").read_text().split())
    assert not list(box.node_home("c").glob(f".skytui-node/*/jobs/{job.id}/run.sh"))
    (tmp_path / "go").touch()
    assert box.ended_job("c", other).status is JobStatus.SUCCEEDED


def test_a_worker_ends_the_processes_of_a_rank_that_was_killed(box, tmp_path):
    on_worker = f"{ANCESTORS}; sleep 600 & echo $$ $! >{tmp_path}/pids; kill -9 $rank; wait"
    box.exec("c", f"if [ $SKYPILOT_NODE_RANK = 1 ]; then {on_worker}; fi", num_nodes=2)
    job = box.ended_job("c")
    assert (job.status, "agent was killed" in job.reason) == (JobStatus.FAILED, True), job.reason
    until(lambda: not alive(*(tmp_path / "pids").read_text().split()))


def test_a_pool_keeps_the_worker_of_such_a_job_and_its_jobs_are_masked_and_ranked_as_asked(sandbox):
    box, half = sandbox, Resources(cpus=Amount(value=0.5))
    workers = managed.task_on("local", setup="set -x; : $HF_TOKEN", envs={"HF_TOKEN": TOKEN})
    box.client.managed.apply_pool(PoolRequest(name="p", task=workers))
    run = f"echo $SKYPILOT_JOB_RANK $SKYPILOT_NUM_JOBS $SKYPILOT_TASK_ID $HF_TOKEN; {gate(box.project / 'go')}"
    envs = {"HF_TOKEN": TOKEN, "SKYPILOT_JOB_RANK": "18", "SKYPILOT_NUM_JOBS": "20", "SKYPILOT_TASK_ID": "mine"}
    first, second = managed.submit(box, managed.task_on("", half, run=run, envs=envs), pool="p", num_jobs=2)
    worker = managed.running(box, first).cluster
    killer = managed.submit(box, managed.task_on("", half, run="kill -9 $PPID; sleep 600"), pool="p")
    assert managed.ended(box, killer).status is JobStatus.FAILED
    (box.project / "go").touch()
    logs = [managed.logs(box, managed.ended(box, each)) for each in (first, second)]
    assert logs == [["18 20 mine ***\n"], ["19 20 mine ***\n"]]
    assert [cluster.name for cluster in box.client.clusters(ended=True)] == [worker]
    assert box.output(worker, 1) == b"++ : ***\n"


def test_tokens_are_masked_numbers_are_not_and_no_script_is_left(sandbox):
    box = sandbox
    box.write("secrets", 'DEBUG=1\nSTEPS=1000\nS="first-half\nsecond"\n')
    box.write(
        "task.yaml",
        """
        num_nodes: 2
        resources: {infra: local}
        config: {hooks: [{run: "set -x; : $HF_TOKEN written-secret"}]}
        setup: 'set -x; : $HF_TOKEN'
        run: |
          set +x; echo accuracy 0.91 after 10000 steps; echo $S written-secret
          set -x; : $S "$HF_TOKEN"; WANDB_API_KEY=0f3a9c41d7be52608a1f
        """,
    )
    flags = ("--env", f"HF_TOKEN={TOKEN}", "--secret-file", "secrets", "--secret", "W=written-secret")
    box.run("launch", "-y", "-c", "c", "task.yaml", *flags)
    assert box.output("c", rank=1) == b"++ : ***\naccuracy 0.91 after 10000 steps\n*** ***\n++ : *** ***\n" + (
        b"++ WANDB_API_KEY=***\n"
    )
    box.run("stop", "-y", "c")
    assert box.run("logs", "--hook", "c").stdout.startswith("++ : *** ***\n")
    holders = [path for path in box.home.root.rglob("*") if path.is_file() and b"written-secret" in path.read_bytes()]
    assert {path.name for path in holders} == {"hooks.json"}  # A hook needs its secrets until `down`.
    box.run("logs", "-s", "c", "1")
    assert {path.stat().st_mode & 0o777 for path in box.user_home.glob("sky_logs/**/*.log")} == {0o600}


@pytest.mark.skipif(sys.platform != "linux", reason="macOS refuses its own hard limit")
def test_jobs_and_hooks_may_open_as_many_files_as_the_hard_limit_allows(sandbox):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    subprocess.run(
        ["sh", "-c", 'ulimit -Sn 256; exec "$@"', "sh", *sandbox.command("engine", "start")], env=sandbox.env
    )
    sandbox.launch("c", run="ulimit -Sn", hooks=(Hook(run="ulimit -Sn; kill -9 $PPID; sleep 600"), Hook(run="echo on")))
    assert int(sandbox.output("c")) == hard
    sandbox.run("stop", "-y", "c")
    assert sandbox.run("logs", "--hook", "c").stdout.startswith(
        f"{hard}\nskytui: stop hook 1 exited with code 137\non\n"
    )


def test_the_other_ranks_neither_run_on_nor_start_again_when_one_fails_at_once(box):
    for _ in range(10):
        box.exec("c", "[ $SKYPILOT_NODE_RANK = 0 ] && exit 1; sleep 600", num_nodes=2)
        assert (box.output("c"), box.client.job("c").reason) == (b"", "run exited with code 1 on rank 0")


def test_a_script_that_is_ended_at_any_moment_of_its_start_does_not_run_on(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for number in range(40):
        mark = f"{os.getpid()}/{number}/"
        script = Script(str(tmp_path / f"{number}.sh"), str(tmp_path), {}, {processes.JOB_MARK: mark}, {})
        script.write("/bin/true; " * (number % 5) + "sleep 600")
        with open(os.devnull, "wb") as nowhere:
            shell = script.start(nowhere.fileno())
        if number % 2:
            until(script.began)
        script.withdraw()
        ending = processes.Termination(lambda table, pid=shell.pid: set(processes.in_session(table, pid)), grace=600)
        try:
            until(ending.advance)
        finally:
            for pid in processes.in_session(processes.table(), shell.pid):
                os.kill(pid, signal.SIGKILL)
            shell.wait()
