"""Tests volumes on `local`, from the command to the files."""

import shutil

import pytest

from skytui.model.errors import BadInput, NothingFits, WrongState
from skytui.model.requests import LaunchRequest
from skytui.model.resources import Resources
from skytui.model.task import Task, VolumeMount
from skytui.model.volume import Volume, VolumeSpec, VolumeStatus


def apply(box, name, **more):
    begun = box.client.apply_volume(VolumeSpec(name=name, type="local-folder", cloud="local", **more))
    *_, last = box.client.follow(Volume, begun.id)
    return last


def test_files_outlive_clusters_and_a_volume_in_use_is_not_deleted(sandbox):
    sandbox.write("volume.yaml", "name: Data_1\ntype: local-folder\n")
    assert "Nothing was changed" in sandbox.run("volumes", "apply", "volume.yaml", input="n\n", expect=1).stderr
    made = sandbox.json("volumes", "apply", "volume.yaml", "-y")
    assert (made["name"], made["status"], made["infra"], made["used_by"]) == ("Data_1", "READY", "local", [])
    assert "exists already" in sandbox.run("volumes", "apply", "volume.yaml").stderr
    assert sandbox.json("volumes", "ls") == [made]

    # No infra: the volume decides.
    task = "num_nodes: 2\nvolumes: {~/in/data: {name: Data_1, sub_path: run/1}}\n"
    sandbox.write("write.yaml", task + "run: echo kept >~/in/data/from-$SKYPILOT_NODE_RANK\n")
    sandbox.run("launch", "-y", "-c", "a", "write.yaml")
    sandbox.finish(sandbox.client.stop("a"))
    sandbox.kill_engine()
    assert [(each.status, each.used_by) for each in sandbox.client.volumes()] == [(VolumeStatus.IN_USE, ("a",))]
    assert "in use by a" in sandbox.run("volumes", "delete", "-y", "--purge", "Data_1", expect=1).stderr
    with pytest.raises(WrongState, match="in use by a"):
        sandbox.client.delete_volume("Data_1", purge=True)
    with pytest.raises(NothingFits, match="Cluster a has no volume at ~/other"):
        sandbox.launch("a", volumes={"~/other": VolumeMount(name="Data_1")})
    sandbox.launch("a", run="cat ~/in/data/from-1")
    assert sandbox.output("a") == b"kept\n"
    assert "Volumes are kept: Data_1." in sandbox.run("down", "a", input="y\n").stderr

    sandbox.launch("b", volumes={"all": VolumeMount(name="Data_1")}, run="cat ~/all/run/1/*")
    assert sandbox.output("b") == b"kept\nkept\n"
    assert sandbox.run("volumes", "ls").stdout.split("\n")[1].split()[4:6] == ["IN_USE", "b"]
    sandbox.finish(sandbox.client.down("b"))
    [volume] = sandbox.client.volumes()
    assert (volume.status, volume.used_by, bool(volume.last_used_at)) == (VolumeStatus.READY, (), True)
    asked = sandbox.run("volumes", "delete", "Data*", input="y\n").stderr
    assert "All files in Data_1 will be deleted" in asked
    assert sandbox.json("volumes", "ls") == list(sandbox.home.local_volumes.iterdir()) == []


def test_a_folder_of_the_users_is_only_forgotten(sandbox):
    file = sandbox.write("mine/file", "theirs")
    sandbox.write("volume.yaml", "name: mine\ntype: local-folder\nuse_existing: true\nconfig: {host_path: mine}\n")
    sandbox.run("volumes", "apply", "-y", "volume.yaml")
    assert (
        "another use_existing"
        in sandbox.run("volumes", "apply", "-n", "mine", "--type", "local-folder", expect=1).stderr
    )
    said = sandbox.run("volumes", "delete", "--all", input="y\n").stderr
    assert "only forget" in said
    assert "mine is forgotten" in said
    assert file.read_text() == "theirs"
    for folder, why in ((file, "is not a folder"), (sandbox.home.root, "in skytui's home")):
        refused = apply(sandbox, "bad", use_existing=True, config={"host_path": str(folder)})
        assert why in refused.failure.message
    assert sandbox.client.volumes() == []
    assert file.exists()


def test_a_launch_that_cannot_have_its_volume_is_refused_before_it_has_machines(sandbox):
    volume = apply(sandbox, "cache")

    def plan(path="~/c", resources=({},), **mount):
        wanted = tuple(Resources(**each) for each in resources)
        return sandbox.client.plan(LaunchRequest(task=Task(resources=wanted, volumes={path: VolumeMount(**mount)})))

    either = plan(name="cache", resources=[{"cloud": "aws", "region": "us-east-1"}, {}])
    assert [offer.infra for offer in either.offers] == ["local"]
    assert [each.infra for each in either.ruled_out] == ["aws/us-east-1"]
    assert "volume cache is on local" in either.ruled_out[0].reason
    assert "outside the node's own folder" in plan("/mnt/c", name="cache").ruled_out[0].reason
    assert "no ephemeral volumes" in plan(size="1Gi", resources=[{"cloud": "local"}]).ruled_out[0].reason
    for mount, why in (({"sub_path": "a/../.."}, "leads out of its volume"), ({"mode": "ro"}, "read-only")):
        with pytest.raises(BadInput, match=why):
            plan(name="cache", **mount)
    with pytest.raises(BadInput, match=r"no volume named cahce\. Did you mean cache\?"):
        sandbox.launch("c", volumes={"~/c": VolumeMount(name="cahce")})
    assert sandbox.client.clusters(ended=True) == []

    shutil.rmtree(volume.provider_id)
    with pytest.raises(WrongState, match=r"cache is not ready: the folder .* is missing"):
        sandbox.launch("c", volumes={"~/c": VolumeMount(name="cache")})
    assert not sandbox.home.local_nodes.exists()
    assert [(each.status, each.used_by) for each in sandbox.client.volumes()] == [(VolumeStatus.NOT_READY, ())]
    (sandbox.home.local_volumes / volume.id).mkdir()
    assert sandbox.json("volumes", "ls", "-r")[0]["status"] == "READY"
