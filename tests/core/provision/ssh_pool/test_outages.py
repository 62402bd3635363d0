"""Links that drop and hosts that restart."""

import json

import pytest

from skytui.model.errors import Unreachable
from skytui.model.states import ClusterStatus, JobStatus
from tests.support.processes import gate
from tests.support.waiting import until


@pytest.fixture(autouse=True)
def short_timeouts(lab):
    lab.configure(provision={"ssh_timeout": 3}, jobs={"cancel_grace": 1})


def status(lab):
    return lab.cluster("c").status


def test_a_followed_log_resumes_after_a_silent_cut_with_no_byte_lost_or_repeated(lab, hosts):
    hosts.pool(lab, 1)
    counting = "i=0; until [ -e ~/enough ]; do echo $((i += 1)); sleep 0.002; done; seq $((i + 1)) 300000"
    with (lab.root / "followed").open("wb") as followed:
        following = lab.spawn("launch", "-y", "-c", "c", counting, stdout=followed)
    until(lambda: b"\n50\n" in (lab.root / "followed").read_bytes())
    hosts.cut(1)
    until(lambda: status(lab) is ClusterStatus.UNREACHABLE)
    assert lab.client.job("c").status is JobStatus.RUNNING
    hosts.root(1, "touch /home/ubuntu/enough")
    hosts.heal(1)
    following.communicate()
    assert following.returncode == 0
    assert (lab.root / "followed").read_text() == "".join(f"{n}\n" for n in range(1, 300001))
    until(lambda: status(lab) is ClusterStatus.UP)


def test_a_two_node_job_survives_short_cuts_of_its_worker_as_it_starts_and_runs(lab, hosts):
    hosts.pool(lab, 1, 2)
    lab.launch("c", "ssh/lab", num_nodes=2)
    hosts.root(1, "ip route add throw 10.77.0.2")
    lab.exec("c", f"echo one $(hostname); {gate('/tmp/go')}; echo two", num_nodes=2)
    until(lambda: "IpOutNoRoutes" in hosts.root(1, "nstat --ignore --noupdate"))
    hosts.root(1, "ip route delete throw 10.77.0.2")
    lab.wait_for_output("c", "one host-2")
    hosts.cut(2)
    for number in (1, 2):
        hosts.root(number, "touch /tmp/go")
    until(lambda: "node 1" in lab.cluster("c").reason)
    hosts.heal(2)
    assert lab.output("c", rank=1) == b"one host-2\ntwo\n"
    assert lab.client.job("c").status is JobStatus.SUCCEEDED


def test_a_job_is_lost_if_a_rank_fails_before_its_peer_is_missed(lab, hosts):
    hosts.pool(lab, 1, 2)
    run = f"""
        if [ $SKYPILOT_NODE_RANK = 1 ]; then kill -STOP $(ps -o ppid= $PPID); touch /tmp/silent; exit; fi
        {gate("/tmp/go")}
        sleep 600 & echo $! >/tmp/pid; mv /tmp/pid /tmp/leftover; exit 1
    """
    lab.launch("c", "ssh/lab", num_nodes=2, run=run)
    until(hosts.path(2, "/tmp/silent").exists)
    hosts.root(1, "touch /tmp/go")
    until(lambda: "ended" in hosts.root(1, "pid=$(cat /tmp/leftover) && ! kill -0 $pid && echo ended", check=False))
    hosts.power_off(2)  # The head has seen the failure by now.
    job = lab.ended_job("c", 1)
    assert (job.status, job.exit_code) == (JobStatus.LOST, None)
    assert job.reason.startswith("no link to rank 1: ") and job.reason.endswith("run exited with code 1 on rank 0")


def test_a_restart_loses_the_running_job_and_the_queue_goes_on(lab, hosts):
    hosts.pool(lab, 1)
    lab.launch("c", "ssh/lab", setup="echo one; sleep 600")
    lab.exec("c", "echo two")
    lab.wait_for_output("c", "one", 1)
    hosts.power_off(1)
    hosts.boot(1)
    assert lab.output("c", 2) == b"two\n"
    assert (lab.ended_job("c", 1).status, lab.output("c", 1)) == (JobStatus.LOST, b"one\n")


def test_a_teardown_that_fails_stays_listed_and_is_retried(lab, hosts):
    hosts.pool(lab, 1)
    lab.launch("c", "ssh/lab")
    hosts.power_off(1)
    with pytest.raises(Unreachable, match="keeps trying"):
        lab.finish(lab.client.down("c"))
    assert status(lab) is ClusterStatus.TERMINATING
    lab.kill_engine()
    hosts.boot(1)
    until(lambda: status(lab) is ClusterStatus.TERMINATED)
    assert lab.cluster("c").reason == "torn down by First.Last"
    assert not hosts.path(1, "/var/tmp/skytui-lease").exists()


def test_a_failed_start_keeps_the_cluster_and_purge_forgets_it(lab, hosts):
    hosts.pool(lab, 1)
    lab.launch("c", "ssh/lab")
    lab.finish(lab.client.stop("c"))
    hosts.power_off(1)
    lab.configure(provision={"ssh_timeout": 1, "ssh_wait_timeout": 1})
    with pytest.raises(Unreachable, match="Gave up"):
        lab.finish(lab.client.start("c"))
    assert status(lab) is ClusterStatus.STOPPED
    assert lab.cluster("c").reason.startswith("start failed")
    lab.run("down", "-y", "--purge", "c")
    assert "may remain" in lab.cluster("c").reason
    lab.client.stop_engine()
    assert "for the purged cluster c" in lab.run("orphans", "-y", expect=1).stderr
    assert not lab.client.user_context().warnings

    lab.configure()
    hosts.boot(1)
    (orphan,) = lab.json("orphans")["ours"]
    assert (orphan["cluster"], orphan["cloud"], orphan["may_be_in_use"]) == ("c", "ssh", False)
    lab.run("orphans", "-y")
    assert hosts.root(1, "ls -d /var/tmp/skytui-lease* /home/*/.skytui-node/*", check=False) == ""
    assert not any(lab.home.traces.iterdir())


def test_a_lease_without_any_record_is_found_on_its_host_and_a_forged_one_is_not_followed(lab, hosts):
    hosts.pool(lab, 1, 2)
    lab.launch("c", "ssh/lab", run="sleep 600")
    assert lab.json("orphans") == {"ours": [], "others": [], "problems": []}
    lab.client.stop_engine()
    for path in (*lab.home.root.glob("state.db*"), *lab.home.traces.iterdir()):
        path.unlink()
    forged = json.dumps({"node": "../work-0", "home_id": lab.home.identity.read_text().strip()})
    for host in (1, 2):
        hosts.root(host, f"[ -e /var/tmp/skytui-lease ] || echo '{forged}' >/var/tmp/skytui-lease")
    assert [(each["cluster"], each["may_be_in_use"]) for each in lab.json("orphans")["ours"]] == [("c", True)]
    lab.run("orphans", "-y", "c")
    assert [hosts.root(host, "pgrep -x -f 'sleep 600'", check=False) for host in (1, 2)] == ["", ""]
    lab.launch("again", "ssh/lab")


def test_on_a_node_whose_disk_is_full_jobs_get_their_status_and_can_be_ended(lab, hosts):
    hosts.pool(lab, 1)
    hosts.root(1, "cd /home; cp -a ubuntu kept; mount -t tmpfs -o size=4m,mode=755 tmpfs ubuntu; cp -aT kept ubuntu")
    hosts.root(1, "cat /dev/zero >/home/ubuntu/big", check=False)
    assert "No space left on device" in lab.run("launch", "-y", "--infra", "ssh/lab", "true", expect=1).stderr
    assert lab.client.clusters() == []
    hosts.root(1, "rm /home/ubuntu/big")

    fill = "cat /dev/zero >>big 2>/dev/null"
    lab.launch("c", "ssh/lab", run=f"{fill}; seq 50000; rm big; echo freed; {gate('/tmp/go')}; {fill}")
    lab.wait_for_output("c", "freed")
    hosts.root(1, "touch /tmp/go")
    assert lab.ended_job("c").status is JobStatus.FAILED
    assert lab.output("c").split() == [*(b"%d" % number for number in range(1, 50001)), b"freed"]
    hosts.root(1, "rm /home/ubuntu/sky_workdir/big")
    lab.exec("c", f"while :; do {fill}; touch /tmp/full; done")
    until(hosts.path(1, "/tmp/full").exists)
    lab.finish(lab.client.cancel("c"))
    assert lab.ended_job("c").status is JobStatus.CANCELLED
    hosts.root(1, "cat /dev/zero >>/home/ubuntu/sky_workdir/big", check=False)
    assert lab.run("exec", "c", "echo ran").stdout == "ran\n"
    hosts.root(1, "rm /home/ubuntu/.skytui-node/*/spare; cat /dev/zero >>/home/ubuntu/sky_workdir/big", check=False)
    refused = lab.run("exec", "c", "true", expect=None)
    assert (refused.returncode > 0, "disk is full" in refused.stderr) == (True, True)
    lab.finish(lab.client.down("c"))
    assert not hosts.path(1, "/home/ubuntu/sky_workdir").exists()
