"""The home on a disk that is really full."""

import contextlib
import sqlite3
import subprocess
from pathlib import Path

import pytest

from skytui.model.errors import DiskFull
from skytui.model.requests import LaunchRequest
from skytui.model.resources import Resources
from skytui.model.states import JobStatus
from skytui.model.task import Task
from tests.support import managed
from tests.support.processes import gate
from tests.support.waiting import until

COUNTED = "".join(f"{number}\n" for number in range(1, 200_001)).encode()


@pytest.fixture
def filler(sky):
    """The file with which to fill the home, which is a small tmpfs. Ask for it before a cloud is opened."""
    box = sky.box
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=30m,mode=700", "tmpfs", box.home.root], check=True)
    try:
        box.configure()
        yield box.home.root / "filler"
        (box.home.root / "filler").unlink(missing_ok=True)
        box.close()
        with contextlib.closing(sqlite3.connect(box.home.database)) as connection:
            assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    finally:
        subprocess.run(["umount", "--lazy", box.home.root], check=True)


def fill(filler):
    with contextlib.suppress(OSError), filler.open("ab", buffering=0) as file:
        while True:
            file.write(bytes(1 << 20))


def free_disk_space(box, filler):
    """Also kill the engine, so that the next one knows only what has reached the disk."""
    filler.unlink()
    until(lambda: not box.client.user_context().warnings)
    box.kill_engine()


def test_a_launch_pauses_and_what_bills_can_be_followed_and_ended(filler, sky):
    bed, box = sky.open("lambda"), sky.box
    bed.on_call = lambda moment, name: name == "list_keys" and fill(filler)  # The order is stored, its machine not.
    task = Task(resources=(Resources(cloud="lambda"),), run=f"{gate('/tmp/go')}; seq 200000; sleep 600")
    launch = box.client.launch(LaunchRequest(task=task, cluster="c"))
    with box.client.follow_operation(launch.id) as progress:
        next(each for each in progress if any("paused: The disk of" in line for line in each.lines))
    assert bed.create_call not in bed.calls
    bed.on_call = lambda moment, name: None
    filler.unlink()
    box.finish(launch)
    (vm,) = bed.machines().values()

    fill(filler)
    vm.root("touch /tmp/go")
    assert box.wait_for_output("c", "200000\n").encode() == COUNTED
    status = box.run("status")
    assert " UP " in status.stdout
    assert f"The disk of {box.home.root} is full" in status.stderr
    assert "Free some space there" in box.run("exec", "c", "true", expect=1).stderr
    assert "job 1 cancelled" in box.run("cancel", "-y", "c", "1").stderr
    box.run(
        "down", "-y", "c", "--config", "docker.run_options=[-e, HF_TOKEN=abc]"
    )  # This secret needs a file of its own.
    assert not bed.leftovers()

    free_disk_space(box, filler)
    assert (box.cluster("c").status, box.ended_job("c").status) == ("TERMINATED", JobStatus.CANCELLED)
    assert box.output("c") == COUNTED
    assert not any(box.home.traces.iterdir())


def test_engines_start_on_it_and_one_that_is_killed_there_loses_no_log(filler, sky):
    bed, box = sky.open("lambda"), sky.box
    box.launch("c", "lambda", run=f"{gate('/tmp/go')}; seq 200000")
    (vm,) = bed.machines().values()
    fill(filler)
    vm.root("touch /tmp/go")
    assert box.ended_job("c").status is JobStatus.SUCCEEDED
    with pytest.raises(DiskFull, match="only in its memory") as refusal:
        box.client.stop_engine()
    assert f"`kill {box.client.engine_status().pid}`" in refusal.value.fix
    box.kill_engine()
    box.home.database.with_name("state.db-shm").unlink(missing_ok=True)
    box.home.engine_lock.write_text("")
    fill(filler)
    assert [row["status"] for row in box.json("status")] == ["UP"]
    assert box.ended_job("c").status is JobStatus.SUCCEEDED
    box.run("down", "-y", "c")
    assert not bed.machines()
    free_disk_space(box, filler)
    assert (box.cluster("c").status, box.output("c")) == ("TERMINATED", COUNTED)


def test_a_machine_that_cannot_stop_is_kept_until_its_outputs_have_disk_space(filler, sky):
    bed, box = sky.open("lambda"), sky.box
    task = managed.task_on("lambda", run=f"{gate('/tmp/go')}; seq 200000 >result")
    job = managed.running(box, managed.submit(box, task, outputs=("result",)))
    (vm,) = bed.machines().values()
    fill(filler)
    vm.root("touch /tmp/go")
    until(lambda: "No space left" in managed.job(box, job.id).reason)
    assert bed.machines()
    filler.unlink()
    job = managed.ended(box, job.id)
    assert (job.status, job.reason) == (JobStatus.SUCCEEDED, "")
    assert Path(job.output_folder, "result").read_bytes() == COUNTED


def test_a_new_home_says_so_and_a_local_job_that_fills_it_can_be_torn_down(filler, sky):
    box = sky.box
    fill(filler)
    assert f"The disk of {box.home.root} is full" in box.run("status", expect=1).stderr
    filler.unlink()
    box.launch(
        "c", run=f"echo ready; while :; do cat /dev/zero >>big 2>/dev/null; touch {box.root}/full; sleep 0.1; done"
    )
    until((box.root / "full").exists)
    box.run("down", "-y", "c")
    assert box.client.clusters() == []
    assert box.output("c").startswith(b"ready\n")
