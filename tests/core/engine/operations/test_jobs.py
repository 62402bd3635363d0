import json
import os
import re
import signal

import pytest

from skytui.model.errors import BadInput, JobNotFound, NothingFits
from skytui.model.resources import Amount, Resources
from skytui.model.states import JobStatus
from tests.support.processes import alive, gate
from tests.support.waiting import until


def test_both_scripts_get_their_variables_on_every_node(box):
    show = 'printf "%s|" "$SKYPILOT_NUM_NODES" "$SKYPILOT_{0}NODE_RANK" '
    show += '"$SKYPILOT_{0}NODE_IPS" "$SKYPILOT_{0}NUM_GPUS_PER_NODE"'
    rest = 'echo "$SKYPILOT_USER|$SKYPILOT_INTERNAL_JOB_ID|$SKYPILOT_TASK_ID|'
    rest += '$PYTHONUNBUFFERED|$SKYPILOT_CLUSTER_INFO|$PWD"'
    job_id = box.launch("c", num_nodes=2, setup=show.format("SETUP_"), run=f"{show.format('')}; {rest}").job_id
    for rank in (0, 1):
        *both, user, internal_id, task_id, unbuffered, info, folder = box.output("c", rank=rank).decode().split("|")
        assert both == ["2", str(rank), "127.0.0.1\n127.0.0.1", "0"] * 2
        assert (user, internal_id, unbuffered) == ("First.Last", str(job_id), "1")
        assert re.fullmatch(rf"sky-[-\d]+_c_{job_id}", task_id)
        assert json.loads(info) == {"cluster_name": "c", "cloud": "local", "region": None, "zone": None}
        assert folder == f"{box.node_home('c', rank)}/sky_workdir\n"


@pytest.mark.parametrize("value", ["-o A=1 -o B=2", "$(touch x) `y` 'a' \"b\" \\n !! *", " two\nlines\n", "é☃", ""])
def test_values_arrive_byte_for_byte(box, value):
    box.exec("c", 'printf %s "$OPTS"', envs={"OPTS": value})
    assert box.output("c") == value.encode()


def test_a_run_block_of_100000_lines_runs(box):
    box.exec("c", "n=0\n" + "n=$((n + 1))\n" * 100_000 + "echo $n", num_nodes=2)
    assert box.output("c", rank=1) == b"100000\n"


def test_output_is_kept_as_bytes(box):
    box.exec("c", r"printf 'caf\xc3'; sleep 0.1; printf '\xa9 \xe9 [/usr/bin/x]\r50%%\r'; head -c 10000000 /dev/zero")
    assert box.output("c") == b"caf\xc3\xa9 \xe9 [/usr/bin/x]\r50%\r" + bytes(10_000_000)


def test_output_that_goes_through_tee_is_whole(box):
    box.exec("c", "exec > >(tee copy.log); seq 20000")
    assert box.output("c").split()[-1] == b"20000"


def test_scripts_see_bashrc_but_not_its_output_and_the_task_has_the_last_word(box):
    bashrc = box.node_home("c") / ".bashrc"
    original = bashrc.read_text()
    try:
        bashrc.write_text(
            "case $- in *i*) ;; *) return;; esac\necho noise; export A=rc B=rc; cd /; greet() { echo hi; }"
        )
        box.exec("c", "greet; echo $A $B ${PWD##*/}", envs={"B": "task"})
        assert box.output("c") == b"hi\nrc task sky_workdir\n"
        bashrc.write_text("exec sh\n")
        box.exec("c", "echo ran; exit 3")
        assert box.output("c").endswith(b"runs without it.\nran\n")
        assert box.client.job("c").exit_code == 3
    finally:
        bashrc.write_text(original)


def test_a_failed_run_and_a_failed_setup(box):
    assert "exited with code 1" in box.run("exec", "c", "exit 1", expect=100).stderr
    box.launch("c", setup="exit 7", run="echo ran")
    job = box.ended_job("c")
    assert (job.status, job.exit_code, box.output("c")) == (JobStatus.FAILED_SETUP, 7, b"")


def test_when_one_rank_of_four_fails_the_others_are_ended_and_it_is_named(sandbox):
    run = f"""
        cd '{sandbox.project}'
        if [ $SKYPILOT_NODE_RANK = 2 ]; then until [ $(cat pid* | wc -l) = 3 ]; do sleep 0.05; done; exit 9; fi
        sleep 600 & echo $! >pid$SKYPILOT_NODE_RANK; wait
    """
    sandbox.launch("four", num_nodes=4, run=run)
    job = sandbox.ended_job("four")
    assert (job.status, job.exit_code, job.reason) == (JobStatus.FAILED, 9, "run exited with code 9 on rank 2")
    assert not alive(*(path.read_text() for path in sandbox.project.glob("pid*")))


def test_a_failure_stands_if_a_peers_agent_is_killed_on_a_node_that_stays_up(box, tmp_path):
    run = f"""
        cd '{tmp_path}'
        rank=$(ps -o ppid= $PPID)
        if [ $SKYPILOT_NODE_RANK = 1 ]; then kill -STOP $rank; echo $(ps -o ppid= $rank) $rank >silent; exit; fi
        until [ -s silent ]; do sleep 0.05; done
        sleep 600 & echo $! >pid; mv pid leftover; exit 1
    """
    job_id = box.exec("c", run, num_nodes=2).job_id
    until(lambda: (tmp_path / "leftover").exists() and not alive((tmp_path / "leftover").read_text()))
    # The head has seen the failure by now.
    for pid in (tmp_path / "silent").read_text().split():
        os.kill(int(pid), signal.SIGKILL)
    job = box.ended_job("c", job_id)
    assert (job.status, job.exit_code) == (JobStatus.FAILED, 1)
    assert "run exited with code 1 on rank 0" in job.reason


def test_cancel_ends_grandchildren_that_left_their_session_on_every_node(box, tmp_path):
    scrubbed = "env -i " if os.path.exists("/proc") else ""  # Without /proc, only its environment finds an orphan.
    script = tmp_path / "daemon.py"
    script.write_text(
        "import os, signal, time\n"
        "if os.fork() == 0:\n"
        "    os.setsid(); signal.signal(signal.SIGTERM, signal.SIG_IGN)\n"
        f"    print(os.getpid(), file=open({str(tmp_path / 'pids')!r}, 'a'), flush=True); time.sleep(600)\n"
    )
    box.exec("c", f"{scrubbed}$(command -v python3) {script}; sleep 600", num_nodes=2)
    until(lambda: (tmp_path / "pids").exists() and len((tmp_path / "pids").read_text().split()) == 2)
    pids = (tmp_path / "pids").read_text().split()
    assert len(alive(*pids)) == 2
    box.finish(box.client.cancel("c"))
    assert not alive(*pids)
    job = box.client.job("c")
    assert (job.status, job.reason) == (JobStatus.CANCELLED, "cancelled by First.Last")


def test_a_cancelled_script_gets_to_clean_up(box):
    box.exec("c", "trap 'echo saved; exit' TERM; echo ready; while :; do sleep 0.05; done")
    box.wait_for_output("c", "ready")
    box.finish(box.client.cancel("c"))
    assert box.output("c").endswith(b"saved\n")


def test_a_server_that_setup_starts_outlives_the_job_and_ends_with_stop(sandbox):
    beats = [sandbox.project / f"beats{rank}" for rank in (0, 1)]
    beat = f"echo $BASHPID >>'{sandbox.project}'/beats$SKYPILOT_SETUP_NODE_RANK"
    server = f"while :; do echo still here; {beat}; sleep 0.02; done"
    sandbox.launch("s", num_nodes=2, setup=f"({server}) &", run="exit $SKYPILOT_NODE_RANK")
    assert sandbox.ended_job("s").status is JobStatus.FAILED
    for path in beats:
        seen = len(path.read_text().split())
        until(lambda: len(path.read_text().split()) > seen + 150)  # noqa: B023
    sandbox.finish(sandbox.client.stop("s"))
    assert not alive(*(path.read_text().split()[0] for path in beats))


def test_jobs_queue_for_cpus_and_a_waiting_one_can_be_cancelled(box, tmp_path):
    whole = Resources(cpus=Amount(value=box.cluster("c").nodes[0].shape.cpus))
    first, second, third = (box.exec("c", gate(tmp_path / "go"), whole, num_nodes=2).job_id for _ in range(3))
    until(lambda: box.client.job("c", third).reason == "waiting for CPUs")
    assert [job.status for job in box.client.jobs("c")[-3:]] == ["RUNNING", "PENDING", "PENDING"]
    box.finish(box.client.cancel("c", [second]))
    (tmp_path / "go").touch()
    jobs = [box.ended_job("c", job_id) for job_id in (first, second, third)]
    assert [job.status for job in jobs] == ["SUCCEEDED", "CANCELLED", "SUCCEEDED"]
    assert jobs[2].started_at >= jobs[0].ended_at


def test_what_does_not_fit_is_refused_and_leaves_no_job(box):
    before = box.client.jobs("c")
    with pytest.raises(NothingFits, match=r"does not fit cluster c: it has [\d.]+ CPUs, not 9999"):
        box.launch("c", resources=Resources(cpus=Amount(value=9999)), run="true")
    with pytest.raises(NothingFits, match="2 of the 3 nodes"):
        box.exec("c", "true", num_nodes=3)
    with pytest.raises(NothingFits, match="it is on local, not aws"):
        box.launch("c", "aws", run="true")
    with pytest.raises(BadInput, match="HF_TOKEN has no value"):
        box.exec("c", "true", envs={"HF_TOKEN": None})
    with pytest.raises(JobNotFound):
        box.client.cancel("c", [10**30])
    assert box.client.jobs("c") == before


def test_the_last_line_is_shown_while_a_job_runs_and_kept_when_it_ends(box, tmp_path):
    box.exec("c", rf"printf 'a\n\e[31m1%%\r2%%'; {gate(tmp_path / 'go')}; printf '\ndone\n\n'")
    until(lambda: box.client.job("c").last_line == "2%")
    (tmp_path / "go").touch()
    assert box.ended_job("c").last_line == "done"


def test_setup_runs_on_every_node_even_for_a_smaller_task(box):
    box.launch("c", setup="touch prepared; echo setup of $SKYPILOT_NUM_NODES", run="echo run of $SKYPILOT_NUM_NODES")
    assert sorted(box.output("c").splitlines()) == [
        b"(rank 0) run of 1",
        b"(rank 0) setup of 2",
        b"(rank 1) setup of 2",
    ]
    assert (box.node_home("c", 1) / "sky_workdir/prepared").exists()


def test_a_missing_variable_ends_a_strict_script(box):
    for script in ("set -eu\necho $NOPE\necho after", 'set -e\n: "${NOPE:?}"\necho after'):
        box.exec("c", script)
        assert b"after" not in box.output("c")
        assert box.client.job("c").status is JobStatus.FAILED
