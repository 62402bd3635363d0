"""Today's version takes over from the real 0.2.0, in the middle of its work."""

import json

import pytest

from tests.support import managed, releases
from tests.support.hosts import address
from tests.support.waiting import until

POOLS = {"lab": (1, 2), "spare": (3,), "crew": (4,)}
FILES = "find /home /var/tmp /tmp -type f -exec md5sum {} + | sort; find /home /var/tmp /tmp | sort"
PROCESSES = "ps -u ubuntu -o state=,args= | grep -v ^Z || true"
WAIT = "until [ -e /run/go ]; do sleep 0.1; done"
READ = "echo $(cat code dropped ~/data/set)"


@pytest.fixture
def old(lab, tmp_path):
    return releases.with_release(lab, releases.install("0.2.0", tmp_path / "release"))


def write_task(box, name, **fields):
    return box.write(f"{name}.yaml", json.dumps(fields))


def numbers(first, last):
    return "".join(f"{number}\n" for number in range(first, last + 1))


def leave_a_busy_cluster(old):
    """Job 2 runs on all CPUs of both nodes, job 3 waits for them, and job 4 has appended to an upload."""
    for name, text in {"work/code": "old", "work/dropped": "here", "work/rows": "head", "data/set": "data"}.items():
        old.write(name, f"{text}\n")
    first = "echo result | tee result >~/data/made"
    where = {"resources": {"infra": "ssh/lab"}, "workdir": "work", "file_mounts": {"~/data": "data"}}
    old.run("launch", "-y", "-c", "c", write_task(old, "first", num_nodes=2, run=first, **where))
    cpus = old.run("ssh", "c", "--", "nproc").stdout.strip()
    for run in (f"{READ}; seq 5000; {WAIT}; seq 5001 10000; {READ}", READ):
        old.run("exec", "c", "-d", "--num-nodes", 2, "--cpus", cpus, "--workdir", "work", run)
    old.run("exec", "c", "--num-nodes", 2, "echo row >>rows")


def leave_managed_jobs(old):
    """Job 1 runs and job 2 waits for its host. Job 3 runs on a pool's only worker, and job 4 waits for that."""
    run = f"{WAIT}; mkdir out; cat code >out/model; cat code"
    plain = write_task(old, "plain", resources={"infra": "ssh/spare"}, workdir="managed", run=run)
    pooled = write_task(old, "pooled", workdir="managed", run=run.replace("mkdir", "mkdir -p"))
    old.write("workers/code", "the pool's\n")
    workers = {"resources": {"infra": "ssh/crew"}, "workdir": "workers", "setup": "echo once >>setups"}
    old.run("jobs", "pool", "apply", "-y", "-p", "p", write_task(old, "pool", pool={"workers": 1}, **workers))
    for job_id, arguments in enumerate(([plain], [plain], ["--pool", "p", pooled], ["--pool", "p", pooled]), 1):
        old.write("managed/code", f"snapshot {job_id}\n")
        old.run("jobs", "launch", "-y", "-d", "--output", "out", *arguments)
        if job_id % 2:
            until(lambda job_id=job_id: statuses(old)[job_id] == "RUNNING")
    old.write("managed/code", "edited since\n")


def statuses(box):
    return {job["id"]: job["status"] for job in box.json("jobs", "queue")}


@pytest.mark.timeout(360)
def test_what_the_last_release_left_running_goes_on(lab, old, hosts):
    everyone = [number for pool in POOLS.values() for number in pool]
    hosts.boot(*everyone)
    login = {"user": "ubuntu", "identity_file": str(hosts.key)}
    pools = {name: {**login, "hosts": list(map(address, pool))} for name, pool in POOLS.items()}
    lab.home.node_pools.write_text(json.dumps(pools))
    before = [hosts.root(number, FILES) for number in everyone]
    leave_a_busy_cluster(old)
    leave_managed_jobs(old)
    assert [job["status"] for job in sorted(old.json("queue", "c"), key=lambda job: job["id"])] == [
        *("SUCCEEDED", "RUNNING", "PENDING", "SUCCEEDED")
    ]
    assert [status == "RUNNING" for _, status in sorted(statuses(old).items())] == [True, False, True, False]
    old_snapshots = [lab.home.snapshots / name for name in ("trees", "objects")]
    assert all(folder.is_dir() for folder in old_snapshots)  # Only the old engine makes these.

    lab.forks_for_commands = False  # The command itself has to replace the old engine.
    lab.write("work/code", "new\n")
    (lab.project / "work/dropped").unlink()
    beside = lab.run("exec", "c", "--num-nodes", 2, "--workdir", "work", "echo $(cat code result; ls dropped 2>&-)")
    assert [line for line in sorted(beside.stdout.splitlines()) if "skytui:" not in line] == [
        *("(rank 0) new result", "(rank 1) new result")
    ]
    assert [lab.client.job("c", job_id).status for job_id in (2, 3)] == ["RUNNING", "PENDING"]

    for number in everyone:
        hosts.root(number, "touch /run/go")
    had = "old here data\n"
    for rank in (0, 1):
        assert lab.output("c", 2, rank).decode() == had + numbers(1, 10000) + had
        assert lab.output("c", 3, rank).decode() == had
    assert [lab.ended_job("c", job_id).status for job_id in (2, 3, 5)] == ["SUCCEEDED"] * 3

    lab.write("data/set", "newer\n")
    run = "echo $(cat code rows result ~/data/set ~/data/made; ls dropped 2>&-)"
    lab.launch("c", "ssh/lab", num_nodes=2, workdir="work", file_mounts={"~/data": "data"}, run=run)
    assert [lab.output("c", rank=rank) for rank in (0, 1)] == [b"new head row result newer result\n"] * 2

    for job_id in (1, 2, 3, 4):
        job, ran = managed.ended(lab, job_id), f"snapshot {job_id}\n"
        assert (job.status, job.reason, managed.logs(lab, job)) == ("SUCCEEDED", "", [ran])
        assert (lab.home.outputs / f"{job_id}/out/model").read_text() == ran
    for workdir, code in ((None, "the pool's"), ("managed", "edited since"), (None, "the pool's")):
        job_id = managed.submit(lab, managed.task_on("", workdir=workdir, run="cat code setups"), pool="p")
        assert managed.logs(lab, managed.ended(lab, job_id)) == [f"{code}\nonce\n"]

    assert old_snapshots[0].is_dir()  # A new worker would be made from it.
    lab.run("jobs", "pool", "apply", "-y", "-p", "p", "pool.yaml")
    assert [(pool.version, [each.number for each in pool.workers]) for pool in lab.client.managed.pools()] == [(1, [1])]
    until(lambda: not any(folder.exists() for folder in old_snapshots))
    lab.run("jobs", "pool", "down", "-y", "p")
    lab.run("down", "-y", "c")
    until(lambda: not lab.client.clusters())
    for number in POOLS["lab"]:  # What a job wrote outside the workdir is the user's to delete.
        assert hosts.root(number, "cd /home/ubuntu/data; cat *; rm -r ../data") == "result\n"
    assert [hosts.root(number, FILES) for number in everyone] == before
    lab.client.stop_engine()  # It keeps the connection of a plan open for a while.
    until(lambda: not any(hosts.root(number, PROCESSES) for number in everyone))
