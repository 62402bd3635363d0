"""Nebius's shared filesystems, as volumes and from the config."""

import pytest
from msgspec.structs import replace

from skytui.model.errors import BadRequest
from skytui.model.task import VolumeMount
from skytui.model.volume import Volume
from tests.support.providers import RecordingReporter


def test_a_file_outlives_its_cluster_and_a_restart(nebius):
    box = nebius.box
    box.run(
        "volumes", "apply", "-y", "-n", "v", "--type", "nebius-filesystem", "--infra", "nebius/eu-west1", "--size", 10
    )
    volumes = {"/my data": VolumeMount(name="v", sub_path="run 1"), "~/all": VolumeMount(name="v", mode="ro")}
    box.launch("a", "nebius", volumes=volumes, run="echo kept >'/my data/note'; touch ~/all/other")
    assert b"Read-only file system" in box.output("a")
    assert box.cluster("a").offer.region == "eu-west1"
    box.finish(box.client.stop("a"))
    box.finish(box.client.start("a"))
    box.exec("a", "cat ~/all/*/note")
    assert box.output("a") == b"kept\n"
    box.finish(box.client.down("a"))

    (filesystem,) = nebius.store.of("computefilesystem")
    given = {"filesystem_id": filesystem.metadata.id, "mount_path": "/mnt/team", "attach_mode": "READ_ONLY"}
    box.configure(nebius={"region_configs": {"eu-west1": {"filesystems": [given]}}})
    box.launch("b", "nebius/eu-west1", run="cat '/mnt/team/run 1/note'")
    assert box.output("b") == b"kept\n"
    assert "attached to" in box.run("volumes", "delete", "-y", "v", expect=1).stderr
    box.finish(box.client.down("b"))
    box.run("volumes", "delete", "-y", "v")
    assert not nebius.store.of("computefilesystem")


async def test_it_is_made_once_found_by_name_and_deleted_without_an_id(nebius, user):
    provider = user().provider
    wanted = Volume(id="v-1", name="v", type="nebius-filesystem", cloud="nebius", region="eu-north1", size_gb=730)
    made = await provider.create_volume(wanted, RecordingReporter())
    assert await provider.create_volume(wanted, RecordingReporter()) == made
    assert (made.status, made.shared, made.hourly) == ("READY", True, pytest.approx(0.08))
    (found,) = (await provider.list_resources()).resources
    assert (found.kind, found.id, found.made_for, found.hourly) == ("volume", made.provider_id, "v-1", made.hourly)

    existing = replace(wanted, id="other", use_existing=True, size_gb=None)
    with pytest.raises(BadRequest, match=r"no filesystem v\."):
        await provider.create_volume(existing, RecordingReporter())
    adopted = await provider.create_volume(replace(existing, name="v-1"), RecordingReporter())
    assert (adopted.provider_id, adopted.size_gb) == (made.provider_id, 730)
    for _ in range(2):
        await provider.delete_volume(wanted)
    assert (await provider.refresh_volume(made)).status == "NOT_READY"
