"""Tests real rclone on hosts whose home is on the network and closed to root."""

from tests.support.shared_homes import share_a_home


def test_a_mount_and_its_cache_are_on_each_hosts_own_disk_and_go_with_the_cluster(sky, store, tmp_path):
    box, hosts = sky.box, sky.hosts
    home = share_a_home(hosts, tmp_path / "nfs", 1, 2)
    hosts.pool(box, 1, 2, boot=False)
    before, name = sorted(home.rglob("*")), store.bucket({"in": "1"})
    box.write(
        "task.yaml",
        f"""
        num_nodes: 2
        resources: {{infra: ssh/lab}}
        file_mounts: {{~/deep/data: {{source: "s3://{name}"}}}}
        run: cat ~/deep/data/in >~/deep/data/out$SKYPILOT_NODE_RANK
        """,
    )
    box.run("launch", "-y", "-c", "c", "task.yaml")
    assert store.contents(name) == {"in": "1", "out0": "1", "out1": "1"}
    assert not list(home.rglob("vfs*"))
    assert "could not delete" not in box.run("down", "-y", "c").stderr
    assert sorted(home.rglob("*")) == before
    left = "find /var/tmp -mindepth 1; grep fuse.rclone /proc/mounts || true"
    assert [hosts.root(number, left) for number in (1, 2)] == ["", ""]
