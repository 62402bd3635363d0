"""Tests real rclone on real hosts, against moto's S3."""

import hashlib
import io
import zipfile

import pytest

from skytui.model.errors import NodeError, NothingFits
from skytui.model.resources import Autostop, Resources
from skytui.model.states import ClusterStatus, JobStatus
from skytui.model.task import Bucket
from tests.fakes.object_store import SECRET
from tests.support.containers import build_image, docker_hosts
from tests.support.waiting import until

FILES = "find /home /var/tmp /tmp /srv | sort; grep fuse.rclone /proc/mounts || true; pgrep rclone || true"


def output_of(box, run):
    return box.output("c", box.exec("c", run).job_id).decode()


def test_every_mode_on_two_nodes_and_a_down_that_leaves_hosts_and_buckets_as_they_were(sky, store):
    box, hosts = sky.box, sky.hosts
    hosts.pool(box, 1, 2)
    before = [hosts.root(number, FILES) for number in (1, 2)]
    theirs = store.bucket({"a/one": "1", "a/deep/two": "2", "ab": "3"})
    public = store.bucket({"open": "4"}, public=True)
    kept, unkept = store.name(), store.name()
    for name, text in {"data/rows": "5", "data/é #?": "6", "data/skip.log": "", "data/.skyignore": "*.log"}.items():
        box.write(name, text)
    (box.project / "data/.latest").symlink_to("rows")
    box.write("data/.netrc", "password dummy")
    box.write("data/.gitmodules", "url = https://me:dummy@git.example.invalid/a")
    box.write(
        "task.yaml",
        f"""
        num_nodes: 2
        resources: {{infra: ssh/lab}}
        file_mounts:
          ~/folder: s3://{theirs}/a
          ~/file: s3://{theirs}/ab
          ~/public: s3://{public}
          ~/sky_workdir/theirs: {{source: "s3://{theirs}"}}
          ~/set: {{name: {unkept}, source: data, persistent: false, mode: MOUNT_CACHED, type: DATASET_RO}}
          ~/out/put: {{name: {kept}, mode: MOUNT_CACHED, config: {{mount_cached: {{vfs_write_back: 2s}}}}}}
        run: |
          echo read $(cat ~/folder/one ~/folder/deep/two ~/file ~/public/open theirs/ab ~/set/*)
          touch ~/set/no 2>&1
          echo -n first >theirs/log$SKYPILOT_NODE_RANK; echo -n +more >>theirs/log$SKYPILOT_NODE_RANK
          echo -n result >~/out/put/tmp$SKYPILOT_NODE_RANK; mv ~/out/put/{{tmp,rank}}$SKYPILOT_NODE_RANK
        """,
    )
    done = box.run("launch", "-y", "-c", "c", "task.yaml")
    assert done.stdout.count("read 1234356") == done.stdout.count("Read-only file system") == 2
    assert store.contents(kept) == {"rank0": "result", "rank1": "result"}
    assert store.contents(theirs)["log1"] == "first+more"
    assert sorted(store.contents(unkept)) == [".gitmodules", ".latest", ".skyignore", "rows", "é #?"]
    assert store.contents(unkept)[".latest"] == "5"
    assert store.contents(unkept)[".gitmodules"] == "url = https://git.example.invalid/a"
    assert "left out credentials: .netrc" in done.stderr
    assert "warning: mounts use the node's rclone 1.60" in done.stderr
    assert f"s3://{public} copied to ~/public, as it is public" in done.stderr

    box.write("work/theirs/ab", "stale")
    refused = box.run("exec", "c", "--workdir", "work", "true", expect=1).stderr
    assert "theirs/ab would be written" in refused and store.contents(theirs)["ab"] == "3"

    holders = hosts.root(1, f"grep -rls {SECRET} /home/ubuntu/.skytui-node | xargs stat -c %a,%U").split()
    assert holders == ["600,ubuntu"] * 3
    assert SECRET not in hosts.root(1, "cat /proc/[0-9]*/{cmdline,environ} | tr '\\0' ' '", check=False)
    assert not [path for path in box.home.root.rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()]

    listed = {each["name"]: (each["persistent"], each["used_by"]) for each in box.json("storage", "ls")}
    assert listed == {kept: (True, ["c"]), unkept: (False, ["c"])}
    assert "is used by c" in box.run("storage", "delete", "-y", kept, expect=1).stderr
    box.run("down", "-y", "c")
    assert [hosts.root(number, FILES) for number in (1, 2)] == before
    assert (len(store.contents(theirs)), len(store.contents(kept)), store.exists(unkept)) == (5, 2, False)
    box.run("storage", "delete", "-y", "bucket-*")
    assert (store.exists(kept), store.exists(theirs), box.json("storage", "ls")) == (False, True, [])


def test_a_folder_made_by_one_node_takes_anothers_files_and_a_dataset_is_listed_once_a_job(sky, store, recent_rclone):
    box, dataset, results = sky.box, store.bucket({"a": "1"}), store.bucket()
    sky.hosts.pool(box, 1, 2)
    store.downloads = recent_rclone
    box.configure(buckets={"dir_cache_time": 0.2})
    buckets = {
        "~/set": Bucket(source=f"s3://{dataset}", mode="MOUNT_CACHED", type="DATASET_RO"),
        "~/out": Bucket(source=f"s3://{results}"),
    }
    box.launch("c", "ssh/lab", num_nodes=2, buckets=buckets)
    store.listed.clear()
    save = """
        set -e; cd; cat set/a
        await() { timeout 20 sh -c "until [ -e $1 ]; do sleep 0.1; done"; }
        if [ $SKYPILOT_NODE_RANK = 0 ]; then mkdir -p out/run/ckpt; await out/run/ckpt/1; else await out/run/ckpt; fi
        echo -n saved >out/run/ckpt/$SKYPILOT_NODE_RANK
        await out/run/ckpt/0; ls set"""
    assert box.ended_job("c", box.exec("c", save, num_nodes=2).job_id).status is JobStatus.SUCCEEDED
    assert store.contents(results) == {"run/": "", "run/ckpt/": "", "run/ckpt/0": "saved", "run/ckpt/1": "saved"}
    assert store.listed.count(dataset) == 2
    store.client.put_object(Bucket=dataset, Key="b", Body=b"2")
    assert output_of(box, "cat ~/set/b") == "2"


def test_mounts_come_back_and_nothing_written_is_lost(sky, store):
    box, hosts, name, other = sky.box, sky.hosts, store.bucket({"seed": "seed"}), store.bucket({"other": "other"})
    hosts.pool(box, 1)
    box.configure(buckets={"flush_timeout": 2})
    cached = {"~/b": Bucket(source=f"s3://{name}", mode="MOUNT_CACHED")}
    box.launch("c", "ssh/lab", buckets=cached, run="echo -n last >~/b/checkpoint; exit 3")
    assert (box.ended_job("c").exit_code, store.contents(name)["checkpoint"]) == (3, "last")

    store.refuses_uploads = True
    job = box.ended_job("c", box.exec("c", "echo -n late >~/b/late").job_id)
    assert job.status is JobStatus.FAILED and f"1 file did not reach s3://{name}" in job.reason
    hosts.power_off(1)
    store.refuses_uploads = False
    hosts.boot(1)
    assert output_of(box, "cat ~/b/seed") == "seed"
    assert store.contents(name)["late"] == "late"

    box.exec("c", "(exec 3>~/b/held; echo -n held >&3; touch ~/writing; sleep 600) >/dev/null 2>&1 & sleep 600")
    until(hosts.path(1, "/home/ubuntu/writing").exists)
    box.finish(box.client.stop("c"))
    assert (store.contents(name)["held"], hosts.root(1, "pgrep rclone || true")) == ("held", "")
    box.finish(box.client.start("c"))
    assert hosts.root(1, "su ubuntu -c 'cat ~/b/seed'") == "seed"

    box.launch("c", "ssh/lab", buckets={"/home/ubuntu/b": Bucket(source=f"s3://{other}")}, run="ls ~/b")
    assert box.output("c") == b"other\n"
    store.keys_only_here = True
    with pytest.raises(NodeError, match=f"The node cannot read s3://{name}.*AccessDenied"):
        box.launch("c", "ssh/lab", buckets={"~/c": Bucket(source=f"s3://{name}")})
    store.keys_only_here = False
    box.write("plain/file", "plain")
    box.launch("c", "ssh/lab", file_mounts={"~/b": "plain"}, run="ls ~/b; [ ! -e ~/c ] || echo left")
    assert (box.output("c"), store.contents(other)) == (b"file\n", {"other": "other"})

    box.configure(buckets={"flush_timeout": 600})
    box.launch("c", "ssh/lab", buckets={"~/d": Bucket(source=f"s3://{name}")})
    store.refuses_uploads = True
    hosts.root(1, "su ubuntu -c 'echo stuck >~/d/stuck'")
    purged = box.run("down", "-y", "--purge", "--config", "provision.api_timeout=1", "c").stderr
    assert "1 file did not reach" in purged and hosts.root(1, "pgrep rclone || true") == ""


def test_a_rented_machine_flushes_before_its_timer_ends_it_and_gets_short_lived_keys_anew(sky, store):
    box, aws, name = sky.box, sky.open("aws"), store.bucket()
    aws.credentials_file.write_text(aws.credentials_file.read_text() + "aws_session_token = short-lived\n")
    store.keys.add(aws.key)
    box.configure(buckets={"send_credentials": []}, aws={"remote_identity": "LOCAL_CREDENTIALS"})
    box.launch("c", "aws", buckets={"/data/set": Bucket(source=f"s3://{name}")}, run="echo -n 1 | sudo tee /data/set/a")
    assert (box.output("c"), store.contents(name)) == (b"1", {"a": "1"})

    (vm,) = aws.machines().values()
    aws.credentials_file.write_text(aws.credentials_file.read_text().replace("short-lived", "renewed"))
    box.client.stop_engine()
    box.run("engine", "start")
    until(lambda: "renewed" in vm.root("cat /home/*/.skytui-node/*/buckets/*/secrets/keys.json"))

    store.open.clear()
    timer = Autostop(idle_minutes=0, down=True, hook="echo -n bye >/data/set/farewell")
    box.finish(box.client.set_autostop("c", timer))
    until(lambda: "farewell" in store.uploads)
    assert vm.is_on
    store.open.set()
    until(lambda: box.cluster("c").status is ClusterStatus.TERMINATED)
    assert store.contents(name)["farewell"] == "bye"


def test_a_host_without_fuse_or_rclone_copies_with_one_whose_checksum_is_right(sky, store):
    box, hosts, name = sky.box, sky.hosts, store.bucket({"one": "1"}, public=True)
    hosts.pool(box, 1)
    box.configure(buckets={"send_credentials": []})
    (box.user_home / ".aws" / "credentials").unlink()
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as files:
        files.writestr("rclone-v1/rclone", '#!/bin/sh\nexec /opt/fetched "$@"\n')
    hosts.root(
        1, "mv /usr/bin/rclone /opt/fetched; rm /usr/bin/fusermount*; su ubuntu -c 'mkdir ~/mine; echo >~/mine/one'"
    )
    mount, copy = {"~/b": Bucket(source=f"s3://{name}")}, {"~/b": f"s3://{name}"}
    with pytest.raises(NothingFits, match=r"no fusermount3.*`mode: COPY`"):
        box.launch("c", "ssh/lab", buckets=mount)

    store.downloads = {"rclone-linux.zip": archive.getvalue(), "SHA256SUMS": f"{'0' * 64}  rclone-linux.zip\n"}
    with pytest.raises(NodeError, match=r"checksum of rclone-linux\.zip"):
        box.launch("c", "ssh/lab", file_mounts=copy)
    store.downloads["SHA256SUMS"] = f"{hashlib.sha256(archive.getvalue()).hexdigest()}  rclone-linux.zip\n"
    box.launch("c", "ssh/lab", file_mounts=copy, run="cat ~/b/one")
    assert box.output("c") == b"1"
    assert hosts.root(1, "stat -c %a /home/ubuntu/b") == "700\n"
    with pytest.raises(NothingFits, match="cannot write the mount target /data/set"):
        box.launch("c", "ssh/lab", file_mounts={"/data/set": f"s3://{name}"})
    with pytest.raises(NodeError, match="would replace ~/mine/one"):
        box.launch("c", "ssh/lab", file_mounts={"~/mine": f"s3://{name}"})
    with pytest.raises(NothingFits, match="no fusermount3"):
        box.launch("c", "ssh/lab", buckets=mount)


def test_a_pool_that_allows_sudo_has_buckets_in_roots_folders_until_down(sky, store):
    box, hosts, name = sky.box, sky.hosts, store.bucket({"one": "1"})
    hosts.pool(box, 1, sudo=True)
    before = hosts.root(1, FILES)
    wanted = {"file_mounts": {"/srv/a/copy": f"s3://{name}"}, "buckets": {"/srv/a/live": Bucket(source=f"s3://{name}")}}
    for copy in ("first", "second"):
        box.launch("c", "ssh/lab", **wanted, run=f"cat /srv/a/copy/one /srv/a/live/one >/srv/a/live/{copy}")
        assert box.ended_job("c").status is JobStatus.SUCCEEDED
    box.finish(box.client.down("c"))
    assert store.contents(name) == {"one": "1", "first": "11", "second": "11"}
    assert hosts.root(1, FILES) == before


def test_a_container_sees_its_buckets(sky, store):
    box, hosts, name = sky.box, sky.hosts, store.bucket({"one": "1"})
    docker_hosts(hosts, 1)
    hosts.pool(box, 1)
    build_image(hosts, 1, "small")
    task = {
        "resources": Resources(image_id="docker:small"),
        "file_mounts": {"/opt/copy": f"s3://{name}"},
        "buckets": {"/data": Bucket(source=f"s3://{name}")},
        "run": "cat /data/one /opt/copy/one >/data/both",
    }
    with pytest.raises(NothingFits, match="user_allow_other"):
        box.launch("c", "ssh/lab", **task)
    hosts.root(1, "echo user_allow_other >>/etc/fuse.conf")
    box.launch("c", "ssh/lab", **task)
    assert box.ended_job("c").status is JobStatus.SUCCEEDED
    box.finish(box.client.stop("c"))
    box.finish(box.client.start("c"))
    assert output_of(box, "cat /data/both") == "11"
    box.finish(box.client.down("c"))
    assert store.contents(name) == {"one": "1", "both": "11"}
    assert hosts.root(1, "ls -A /home/ubuntu | grep sky || true") == ""
