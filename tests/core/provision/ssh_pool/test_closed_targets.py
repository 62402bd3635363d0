"""Mounts at paths that the SSH user cannot write, on someone's own hosts."""

import pytest

from skytui.model.errors import NothingFits
from skytui.model.requests import LaunchRequest
from skytui.model.resources import Autostop
from skytui.model.task import Bucket
from tests.support.hosts import address
from tests.support.managed import task_on
from tests.support.waiting import until

LEASE = "/var/tmp/skytui-lease"
FILES = "find /data /srv /opt /home /var/tmp -printf '%p %y %u %m %l\\n' 2>/dev/null | sort; cat /srv/* 2>&1 || true"


def objection(lab, *targets, cluster=None, **task):
    task = task_on("ssh/lab", file_mounts=dict.fromkeys(targets, "x"), **task)
    plan = lab.client.plan(LaunchRequest(task=task, cluster=cluster))
    return "" if plan.offers else plan.ruled_out[0].reason


def test_the_plan_says_so_before_a_host_is_leased_or_a_cluster_is_touched(lab, hosts):
    hosts.pool(lab, 1, 2)
    hosts.root(2, "install -d -o ubuntu /data")
    lab.write("x/f", "rows\n")
    lab.write("task.yaml", "num_nodes: 2\nresources: {infra: ssh/lab}\nfile_mounts: {/data/x: x}\nrun: cat /data/x/f")
    before = hosts.root(1, FILES)
    for flag in ("--dryrun", "-y"):
        done = lab.run("launch", flag, "-c", "c", "task.yaml", expect=1)
        said = " ".join((done.stdout + done.stderr).split())
        assert f"{address(1)}: ubuntu cannot write the mount target /data/x" in said
        assert "`sudo: true`" in said
    assert (lab.client.clusters(), hosts.root(1, FILES)) == ([], before)
    assert objection(lab, "~/x", "/tmp/x/y", "~/sky_workdir/x", "/home/ubuntu/sky_workdir/y", "z") == ""

    lab.launch("c", "ssh/lab", file_mounts={"/data/x": "x"}, run="hostname")
    assert lab.output("c") == b"host-2\n"
    lab.finish(lab.client.stop("c"))
    assert "cannot write the mount target /opt/x" in objection(lab, "/data/x", "/opt/x", cluster="c")
    assert "target /opt/b" in objection(lab, cluster="c", buckets={"/opt/b": Bucket(source="s3://b", mode="COPY")})
    with pytest.raises(NothingFits, match="cannot write the mount target /opt/x"):
        lab.launch("c", "ssh/lab", file_mounts={"/opt/x": "x"})
    assert lab.cluster("c").status == "STOPPED"

    hosts.pool(lab, 1, 2, boot=False, sudo=True)
    assert objection(lab, "/opt/x", cluster="c") == ""
    hosts.root(2, "echo theirs >/srv/f; mount -t tmpfs -o ro,mode=755 none /mnt")
    assert "does not replace what is there" in objection(lab, "/srv/f", cluster="c")
    assert "does not replace what is there" in objection(lab, "/opt", cluster="c")
    assert "/root is no folder that they may enter" in objection(lab, "/root/x", cluster="c")
    assert "not even root can write in /mnt" in objection(lab, "/mnt/x", cluster="c")
    hosts.root(2, "echo 'ubuntu ALL=(ALL) ALL' >/etc/sudoers.d/ubuntu")
    assert "has no sudo without a password" in objection(lab, "/opt/x", cluster="c")


def test_a_pool_that_allows_sudo_gets_private_links_and_down_removes_only_what_was_made(lab, hosts):
    hosts.pool(lab, 1, 2, sudo=True)
    hosts.root(1, "useradd eve; chmod 755 /home/ubuntu; echo theirs >/srv/f")
    before = [hosts.root(number, FILES) for number in (1, 2)]
    lab.write("x/f", "rows\n")
    mounts = {"/data/a/b/x": "x", "/data/a/b/x/inner": "x", "/srv/it's one": "x/f"}
    run = "echo $(cat /data/a/b/x/f /data/a/b/x/inner/f /srv/it*); echo mine >/data/a/b/x/new"
    lab.launch("c", "ssh/lab", num_nodes=2, file_mounts=mounts, run=run)
    assert [lab.output("c", rank=rank) for rank in (0, 1)] == [b"rows rows rows\n"] * 2
    assert hosts.root(1, "su eve -c 'cat /data/a/b/x/f /srv/it*' 2>&1 || true").count("Permission denied") == 2

    lab.write("x/f", "other\n")
    run = "echo $(cat /data/a/f /data/a/b/x/f /data/a/b/x/new)"
    lab.launch("c", "ssh/lab", file_mounts={"/data/a": "x", "/data/a/b/x": "x"}, run=run)
    assert lab.output("c") == b"other other mine\n"
    lab.launch(
        "c", "ssh/lab", autostop=Autostop(idle_minutes=0, down=True), run="until [ -e /tmp/go ]; do sleep .1; done"
    )
    lab.client.stop_engine()
    hosts.root(1, "touch /tmp/go")
    until(lambda: not any(hosts.path(number, LEASE).exists() for number in (1, 2)))
    until(lambda: lab.cluster("c").status == "TERMINATED")
    until(lambda: [hosts.root(number, FILES) for number in (1, 2)] == before)

    hosts.pool(lab, 1, boot=False, sudo=True)
    lab.launch("d", "ssh/lab", file_mounts={"/data/a/x": "x", "/data/b/x": "x", "/srv/x": "x"})
    hosts.root(1, "echo theirs >/data/b/kept; ln -sfn /opt /srv/x")
    assert "warning" not in lab.run("down", "-y", "d").stderr
    assert hosts.root(1, "find /data /srv | sort").split() == [
        *("/data", "/data/b", "/data/b/kept"),
        *("/srv", "/srv/f", "/srv/x"),
    ]
