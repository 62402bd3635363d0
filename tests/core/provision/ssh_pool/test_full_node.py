"""A host whose home is a small disk that jobs really fill."""

import pytest

from skytui.model.managed import PoolRequest
from skytui.model.resources import Autostop
from skytui.model.states import JobStatus
from tests.support import managed
from tests.support.clouds import becomes

FILL = "cat /dev/zero >ckpt"
SMALL_HOME = """
cp -a /home/ubuntu /tmp/home
mount -t tmpfs -o size=16m,uid=$(id -u ubuntu),mode=750 tmpfs /home/ubuntu
cp -a /tmp/home/. /home/ubuntu
"""


@pytest.fixture
def host(lab, hosts):
    hosts.pool(lab, 1)
    hosts.root(1, SMALL_HOME)


def test_the_job_that_clears_the_disk_runs_and_a_full_disk_holds_no_timer(lab, host):
    lab.launch("c", "ssh/lab", run=FILL)
    for _ in range(2):
        assert lab.ended_job("c").reason == "run exited with code 1; the node's disk is full"
        assert b"No space left on device" in lab.output("c")
        lab.run("exec", "c", "rm ckpt")
        lab.exec("c", FILL)
    lab.ended_job("c")
    lab.finish(lab.client.set_autostop("c", Autostop(idle_minutes=0, down=True)))
    becomes(lab, "c", "TERMINATED", "autodown")


def test_logs_that_are_safe_at_home_make_way(lab, host):
    lab.launch("c", "ssh/lab", run="yes 123456789 | head -c 12000000")
    assert len(lab.output("c")) == 12_000_000
    lab.exec("c", "seq 5000000")  # It prints more than twice what the disk holds.
    assert lab.output("c") == "".join(f"{number}\n" for number in range(1, 5_000_001)).encode()
    job = lab.client.job("c")
    assert (job.status, job.reason, job.last_line) == (JobStatus.SUCCEEDED, "", "5000000")


def test_a_pool_goes_on_after_a_job_has_filled_its_worker(lab, host):
    lab.client.managed.apply_pool(PoolRequest(name="p", task=managed.task_on("ssh/lab")))
    runs = ("cat /dev/zero >~/ckpt", "true", "rm ~/ckpt", "head -c 5000000 /dev/zero >model")
    ids = [managed.submit(lab, managed.task_on("", run=run), pool="p") for run in runs]
    first, *others = (managed.ended(lab, each) for each in ids)
    assert (first.status, "disk is full" in first.reason) == (JobStatus.FAILED, True)
    assert [job.status for job in others] == [JobStatus.SUCCEEDED] * 3
