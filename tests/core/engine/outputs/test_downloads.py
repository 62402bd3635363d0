"""`--download` and `--output` on `local`, with the real engine and agent."""

import os

import pytest

from skytui.model.errors import EngineLost
from skytui.model.managed import PoolRequest
from skytui.model.resources import Budget
from skytui.model.task import Pool
from tests.support import crashing_engine
from tests.support.budgets import let_pass
from tests.support.managed import ended, running, submit, task_on
from tests.support.outputs import arrived, halted, launch, outputs_of, submit_without_outputs
from tests.support.remote import run_as_if_remote
from tests.support.waiting import until


def test_an_attached_command_brings_every_ranks_files_home_or_says_what_the_job_wrote(sandbox):
    box = sandbox
    box.write("out/c-1/a.pt", "someone else's")
    script = (
        "r=$SKYPILOT_NODE_RANK; mkdir -p runs/x final; echo $r | tee runs/$r.pt runs/x/log; ln -s ../runs/0.pt final/m"
    )
    wanted = [word for path in ("runs/*.pt", "runs/$RUN", "final") for word in ("--download", path)]
    flags = ("--infra", "local", "--num-nodes", "2", "--env", "RUN=x", "--download-dir", "out")
    done = box.run("launch", "-y", "-c", "c", *flags, *wanted, script)
    assert f"Outputs:  {box.project}/out/c-1.2" in done.stderr
    assert arrived(box.project / "out") == {
        "c-1/a.pt": "someone else's",
        "c-1.2/0.pt": "0\n",
        "c-1.2/1.pt": "1\n",
        "c-1.2/final/m": "0\n",
        "c-1.2/x/log": "0\n",
        "c-1.2/rank-1/x/log": "1\n",
    }
    assert not (box.project / "out/c-1.2/final/m").is_symlink()

    typo = box.run("exec", "c", "--download", "output", "--download", "final", "mkdir outputs; >outputs/m", expect=1)
    assert "no output output, final (what is there is older than the job); it wrote outputs/m" in typo.stderr
    box.run("exec", "c", "--download", "half", "--download", "never", "echo 1 >half; exit 3", expect=100)
    assert arrived(box.home.outputs) == {"c-3/half": "1\n"}
    assert [(each["download"]["status"], each["output_folder"]) for each in box.json("queue", "c")[1:]] == [
        ("MISSING", None),
        ("ARRIVED", str(box.home.outputs / "c-3")),
    ]
    box.run("exec", "c", "--download", "$UNSET", "true", expect=2)
    box.run("down", "-y", "c")


def test_queued_jobs_each_get_their_own_result_though_the_engine_is_off_and_the_cluster_has_autodown(sandbox):
    box, gate = sandbox, sandbox.project / "gate"
    box.configure(jobs={"download_grace": 0})
    whole_node = ("--cpus", len(os.sched_getaffinity(0)), "-d", "--download", "ckpt")
    first = f"until [ -e '{gate}' ]; do sleep 0.05; done; mkdir ckpt; echo 1 | tee ckpt/m ckpt/only_first"
    box.run("launch", "-y", "-c", "c", "--infra", "local", "--down", *whole_node, first)
    box.run("exec", "c", *whole_node, "echo 2 >ckpt/m")
    box.run("exec", "c", *whole_node, "echo 3 >>ckpt/m; exit 1")
    box.run("exec", "c", *whole_node[:3], "rm -r ckpt")
    home = box.node_home("c")
    box.client.stop_engine()
    gate.touch()
    until(lambda: halted(home))
    until(lambda: box.cluster("c").status == "TERMINATED")
    assert box.cluster("c").reason == "autodown after 0 idle minutes"
    assert arrived(box.home.outputs) == {
        "c-1/ckpt/m": "1\n",
        "c-1/ckpt/only_first": "1\n",
        "c-2/ckpt/m": "2\n",
        "c-3/ckpt/m": "2\n3\n",
    }
    assert not home.exists()


def test_down_collects_first_and_keeps_the_cluster_if_it_cannot(sandbox):
    box = sandbox
    blocker = box.write("out", "a file, where a folder should be")
    for name in ("a", "b"):
        launch(box, name, "local", "echo 7 >m; echo begun; sleep 600", ["m"], output_dir="out")
        box.wait_for_output(name, "begun")
    refused = box.run("down", "-y", "a", "b", expect=1).stderr
    assert "not torn down, as the outputs of job 1 have not been downloaded. It is stopped." in refused
    assert "a is kept, as the outputs of job 1 have not been downloaded" in box.run("status").stderr
    blocker.unlink()
    box.run("down", "-y", "a")
    box.run("down", "-y", "--discard", "b")
    assert arrived(box.project / "out") == {"a-1/m": "7\n"}
    assert [outputs_of(box, name).status for name in ("a", "b")] == ["ARRIVED", "LOST"]
    assert not box.client.clusters()


def test_a_budget_that_tears_down_waits_for_the_outputs_of_the_job_that_it_cancels(sandbox):
    box = sandbox
    box.configure(jobs={"download_grace": 0})
    launch(box, "c", "local", "echo 7 >m; echo begun; sleep 600", ["m"], down=True, budget=Budget(max_duration=3600))
    box.wait_for_output("c", "begun")
    home = box.node_home("c")
    let_pass(box, "c", 3600)
    until(lambda: halted(home))
    until(lambda: box.cluster("c").status == "TERMINATED")
    assert (box.client.job("c").status, arrived(box.home.outputs)) == ("CANCELLED", {"c-1/m": "7\n"})


def test_a_managed_job_without_its_output_has_failed_and_keeps_its_machine_only_if_it_ran_to_its_end(sandbox):
    box = sandbox
    box.write("out/3/m", "older")
    runs = ("mkdir outputs; echo 1 >outputs/m", "exit 3", "echo new >m")
    ids = [submit(box, task_on("local", run=run), outputs=("m",), output_dir="out") for run in runs]
    typo, crashed, good = (ended(box, each) for each in ids)
    assert (typo.status, typo.output_folder) == ("FAILED", None)
    assert typo.reason == f"it made no output m; it wrote outputs/m; cluster {typo.cluster} is kept, stopped"
    assert (crashed.status, crashed.output_folder) == ("FAILED", None)
    assert (good.status, good.output_folder) == ("SUCCEEDED", str(box.project / "out/3.2"))
    assert arrived(box.project / "out") == {"3/m": "older", "3.2/m": "new\n"}
    assert [(each.name, each.status) for each in box.client.clusters()] == [(typo.cluster, "STOPPED")]
    assert (box.node_home(typo.cluster) / "sky_workdir/outputs/m").exists()


@pytest.mark.parametrize("moment", ["after list_outputs", "before remove"])
def test_an_engine_that_is_killed_at_a_managed_jobs_end_leaves_the_next_a_true_story(sandbox, moment):
    box = sandbox
    crashing_engine.start(box, moment)
    job_id = submit(box, task_on("local", run="echo 7 >m"), outputs=("m",))
    with pytest.raises(EngineLost):
        ended(box, job_id)
    done = ended(box, job_id)
    assert (done.status, done.reason, arrived(box.home.outputs)) == ("SUCCEEDED", "", {"1/m": "7\n"})
    assert not box.client.clusters()


def test_a_pool_that_shrinks_stops_the_worker_that_has_an_output(sandbox):
    box = sandbox
    blocker = box.write("out", "a file, where a folder should be")
    rules = Pool(min_workers=0, max_workers=1, downscale_delay_seconds=0)
    box.client.managed.apply_pool(PoolRequest(name="p", task=task_on("local", pool=rules)))
    done = ended(box, submit(box, task_on("", run="echo 7 >m"), pool="p", outputs=("m",), output_dir="out"))
    assert (done.status, done.reason.startswith("its outputs were not downloaded")) == ("FAILED", True)
    until(lambda: box.cluster("p-1").status == "STOPPED" and not box.client.managed.pools()[0].workers)
    blocker.unlink()
    box.finish(box.client.start("p-1"))
    until(lambda: not box.cluster("p-1").unsaved)
    assert arrived(box.project / "out") == {"1/m": "7\n"}
    assert ended(box, done.id).output_folder == str(box.project / "out/1")


def test_a_managed_job_whose_nodes_were_never_told_of_its_outputs_still_delivers_them(sandbox):
    """0.2.0 submitted managed jobs that way."""
    box, gate = sandbox, sandbox.project / "gate"
    assert box.fork_engine(submit_without_outputs)
    task = task_on("local", run=f"echo 7 >m0; until [ -e '{gate}' ]; do sleep 0.05; done")
    job = running(box, submit(box, task, outputs=("m$SKYPILOT_JOB_RANK",)))
    assert box.client.job(job.cluster).outputs is None
    box.kill_engine()
    gate.touch()
    assert (ended(box, job.id).status, arrived(box.home.outputs)) == ("SUCCEEDED", {"1/m0": "7\n"})


def test_outputs_come_through_a_remote_engine_and_never_into_a_folder_that_is_there(sandbox):
    box = sandbox
    box.write("out/c-1/m", "older")
    box.write("out/1/m", "older")
    assert box.client.engine_status().running
    wanted = ("--download", "m", "--download-dir", "out")
    done = run_as_if_remote(box, "launch", "-y", "-c", "c", "--infra", "local", *wanted, "echo 1 >m")
    assert f"Outputs:  {box.project}/out/c-1.2" in done.stderr
    run_as_if_remote(box, "exec", "c", "-d", *wanted, "echo 2 >m; echo begun; sleep 600")
    box.wait_for_output("c", "begun")
    run_as_if_remote(box, "engine", "fetch")  # That it is too early must not make the client forget the job.
    run_as_if_remote(box, "down", "-y", "c")
    run_as_if_remote(
        box, "jobs", "launch", "-y", "--infra", "local", "--output", "m", "--output-dir", "out", "echo 3 >m"
    )
    assert arrived(box.project / "out") == {
        "c-1/m": "older",
        "1/m": "older",
        "c-1.2/m": "1\n",
        "c-2/m": "2\n",
        "1.2/m": "3\n",
    }
    assert not list(box.home.outbox.iterdir())
