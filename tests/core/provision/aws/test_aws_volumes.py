import subprocess
from pathlib import Path

import pytest
from msgspec.structs import replace

from core.provision.contract import Attachment
from skytui.model.errors import BadInput, BadRequest
from skytui.model.task import VolumeMount
from skytui.model.volume import Volume, VolumeStatus
from tests.fakes.aws import disks
from tests.support.waiting import until

DATA = Volume(id="data-1", name="data", type="aws-ebs", cloud="aws", region="us-east-1", size_gb=9.5)


def make_by_hand(bed, name, zone="us-east-1a"):
    named = [{"ResourceType": "volume", "Tags": [{"Key": "Name", "Value": name}]}]
    return bed.client().create_volume(AvailabilityZone=zone, Size=1, TagSpecifications=named)["VolumeId"]


async def test_a_volume_is_made_once_serves_one_machine_and_outlives_it(user):
    provider, wanted = user.provider, replace(DATA, zone="use1-az1", config={"volume_type": "io2", "iops": 100})
    volume = await provider.create_volume(wanted, user.reporter)
    assert await provider.create_volume(wanted, user.reporter) == volume
    assert (volume.zone, volume.size_gb, volume.status) == ("us-east-1b", 10, VolumeStatus.READY)
    assert volume.hourly == pytest.approx((10 * 0.125 + 100 * 0.065) / 730)
    assert user.bed.sent("CreateVolume")[0]["Encrypted"] == "true"

    mounts = tuple(Attachment(path=path, mount=VolumeMount(name="data"), volume=volume) for path in ("/a", "/b"))
    first = replace(await user.order(zone=volume.zone), volumes=mounts)
    [machine] = await user.create(first)
    assert (await provider.refresh_volume(volume)).reason == f"attached to {machine.provider_id}"
    second = replace(await user.order(zone=volume.zone), volumes=mounts)
    with pytest.raises(BadRequest, match=f"attached to the instance {machine.provider_id}"):
        await user.create(second)
    for order in (first, second):
        await user.down(order)
    assert await provider.refresh_volume(volume) == volume
    for known in (wanted, volume):  # The first has no id, as after a creation that had no answer.
        await provider.delete_volume(known)
        assert (await provider.refresh_volume(volume)).status is VolumeStatus.NOT_READY


async def test_an_existing_volume_is_found_by_name_or_id_and_mistakes_are_named(user):
    user.bed.lag = 0
    ids = [make_by_hand(user.bed, "data", zone) for zone in ("us-east-1a", "us-east-1b")]

    async def find(**changes):
        return await user.provider.create_volume(replace(DATA, use_existing=True, **changes), user.reporter)

    assert (await find(zone="us-east-1b")).provider_id == (await find(name=ids[1])).provider_id == ids[1]
    for changes, words in [({}, ids[0]), ({"name": "dta"}, "no EBS volume dta"), ({"zone": "nope"}, "us-east-1a, ")]:
        with pytest.raises(BadInput, match=words):
            await find(**changes)
    assert len(user.bed.sent("CreateVolume")) == 2


@pytest.fixture
def aws(sky):
    if reason := disks.unavailable():
        pytest.skip(reason)
    sky.hosts.equipped = True  # The hosts need mkfs.ext4.
    return sky.open("aws")


def apply(box, name, *flags):
    box.run("volumes", "apply", "-y", "-n", name, "--type", "aws-ebs", "--infra", "aws/us-east-1/us-east-1a", *flags)
    return next(volume for volume in box.client.volumes() if volume.name == name)


def test_files_outlast_a_start_and_a_cluster_on_nitro_and_xen(aws):
    box = aws.box
    apply(box, "data", "--size", "1")
    own = make_by_hand(aws, "blank")
    until(lambda: aws.client().describe_volumes(Filters=[{"Name": "volume-id", "Values": [own]}])["Volumes"])
    apply(box, "blank", "--use-existing")
    mounts = {"/data": VolumeMount(name="data"), "~/my runs": VolumeMount(name="data", sub_path="runs/1")}
    write = "echo one >/data/a; echo two >~/'my runs'/b; echo three >/more/c"
    box.launch("first", "aws", volumes=mounts | {"/more": VolumeMount(name="blank")}, run=write)
    assert box.ended_job("first").status == "SUCCEEDED"
    assert box.cluster("first").infra == "aws/us-east-1/us-east-1a"
    box.finish(box.client.stop("first"))
    box.finish(box.client.start("first"))
    [vm] = aws.machines().values()
    assert vm.root("cat /data/a '/home/ubuntu/my runs/b' /more/c") == "one\ntwo\nthree\n"
    remount = "umount /data /more '/home/ubuntu/my runs' /mnt/skytui/*; ! ls /data/a; mount -a; cat /data/runs/1/b"
    assert vm.root(remount) == "two\n", "as at a reboot"
    assert vm.root("grep -c nofail /etc/fstab") == "5\n"
    box.finish(box.client.down("first"))

    aws.disks.hypervisor = "xen"
    swapped = {"/more": VolumeMount(name="blank"), "/old": VolumeMount(name="data", mode="ro")}
    box.launch("second", "aws", volumes=swapped, run="cat /old/a /old/runs/1/b /more/c; ! touch /old/d 2>/dev/null")
    assert box.output("second") == b"one\ntwo\nthree\n"
    assert box.ended_job("second").status == "SUCCEEDED"


def test_a_volume_that_holds_something_unknown_is_never_formatted(aws):
    box = aws.box
    device = aws.disks.device(apply(box, "data", "--size", "1").provider_id, encrypted=True)
    box.launch("first", "aws", volumes={"/data": VolumeMount(name="data")})
    box.finish(box.client.stop("first"))
    subprocess.run(["dd", "if=/dev/zero", f"of={device}", "bs=4k", "count=1", "conv=fsync"], capture_output=True)
    damaged = Path(device).read_bytes()
    with pytest.raises(BadRequest, match="has no file system, but is not blank"):
        box.finish(box.client.start("first"))
    assert Path(device).read_bytes() == damaged
