"""EBS volumes. Each lives in one zone, and is attached to one machine at a time."""

import math
from collections.abc import Iterable

from msgspec.structs import replace

from core.provision.aws import disks, marks, teardown, zones
from core.provision.aws.api import Api, Record, tagging
from core.provision.base import tags
from core.provision.base.rented import polls
from core.provision.contract import Machine, Order, Reporter
from skytui.model.errors import BadInput, BadRequest, Scope
from skytui.model.volume import Volume, VolumeStatus

_CONFIG = {"volume_type": "VolumeType", "iops": "Iops", "throughput": "Throughput"}
_DEVICES = [f"/dev/sd{letter}" for letter in "fghijklmnopqrstuvwxyz"]


async def create(api: Api, volume: Volume, reporter: Reporter) -> Volume:
    if volume.use_existing:
        return _described(api, volume, await _existing(api, volume))
    if not volume.size_gb:
        raise BadInput(f"The volume {volume.name} has no size.", fix="Give it one, such as `size: 100Gi`.")
    settings, home_id = api.context.settings.aws, api.context.home_id
    marked = {"Name": volume.name} | settings.labels | volume.labels | tags.of_volume(volume, home_id)
    options: Record = {"VolumeType": "gp3"}
    options |= {_CONFIG[key]: value for key, value in volume.config.items() if key in _CONFIG}
    if settings.disk_encrypted:
        options["Encrypted"] = True
    made = await api.call(
        "ec2:CreateVolume",
        ClientToken=volume.id,
        AvailabilityZone=await _zone(api, volume.zone),
        Size=math.ceil(volume.size_gb),
        TagSpecifications=tagging(marked, "volume"),
        **options,
    )
    async for _ in polls(api.context, "the volume", reporter):
        found = await describe(api, [made["VolumeId"]])
        if found and found[0]["State"] != "creating":
            break
    return _described(api, volume, found[0])


async def look_at(api: Api, volume: Volume) -> Volume:
    if found := await describe(api, [volume.provider_id]):
        return _described(api, volume, found[0])
    return replace(volume, status=VolumeStatus.NOT_READY, reason=f"AWS has no volume {volume.provider_id}", hourly=0)


async def delete(api: Api, volume: Volume) -> None:
    if volume.provider_id:
        found = await describe(api, [volume.provider_id])
    else:
        marked = await api.listing("ec2:DescribeVolumes", "Volumes", marks.made_for(volume.id, api.context.home_id))
        found = [disk for disk in marked if not disk.get("SnapshotId")]  # One restored from a backup has its tags too.
    for volume_id in {disk["VolumeId"] for disk in found if disk["State"] != "deleting"}:
        await teardown.remove(api, "ec2:DeleteVolume", VolumeId=volume_id)


async def describe(api: Api, ids: Iterable[str]) -> list[Record]:
    return await api.listing("ec2:DescribeVolumes", "Volumes", {"volume-id": sorted(ids)})


async def attach(api: Api, order: Order, machine: Machine, reporter: Reporter) -> None:
    """A volume that is attached after the launch outlives its instance."""
    volumes = {each.volume.provider_id: each.volume for each in order.volumes if each.volume}
    for device, volume in zip(_DEVICES, volumes.values(), strict=False):
        async for _ in polls(api.context, f"the volume {volume.name} to be attached", reporter):
            found = await describe(api, [volume.provider_id])
            if not found:
                fix = f"Remove it with `skytui volumes delete {volume.name}`."
                raise BadRequest(f"AWS has no volume {volume.provider_id}.", fix=fix, scope=Scope.PROVIDER)
            holders = {held["InstanceId"]: held["State"] for held in found[0].get("Attachments", ())}
            if holders.get(machine.provider_id) == "attached":
                break
            if other := next((holder for holder, state in holders.items() if state == "attached"), None):
                message = f"The volume {volume.name} is attached to the instance {other}."
                raise BadRequest(message, fix="Detach it there first.", scope=Scope.PROVIDER)
            if not holders:
                target = {"VolumeId": volume.provider_id, "InstanceId": machine.provider_id, "Device": device}
                await api.attempt("ec2:AttachVolume", unless=["VolumeInUse", "IncorrectState"], **target)


async def _zone(api: Api, wanted: str | None) -> str:
    names = await zones.names_in(api)
    zone = names.get(wanted or "", wanted) or min(names.values(), key=lambda name: (len(name), name))
    if zone not in names.values():
        raise BadInput(f"{api.region} has no zone {zone}.", fix=f"Choose one of {', '.join(sorted(names.values()))}.")
    return zone


async def _existing(api: Api, volume: Volume) -> Record:
    by = "volume-id" if volume.name.startswith("vol-") else "tag:Name"
    found = await api.listing("ec2:DescribeVolumes", "Volumes", {by: [volume.name]})
    zone = volume.zone and await _zone(api, volume.zone)
    found = [disk for disk in found if zone in (None, disk["AvailabilityZone"])]
    place = zone or api.region
    if not found:
        fix = "Use its Name tag or its id as `name`, and its region in `infra`."
        raise BadInput(f"There is no EBS volume {volume.name} in {place}.", fix=fix)
    if len(found) > 1:
        ids = ", ".join(disk["VolumeId"] for disk in found)
        raise BadInput(f"Several EBS volumes in {place} are named {volume.name}.", fix=f"Name one by its id: {ids}.")
    return found[0]


def _described(api: Api, volume: Volume, disk: Record) -> Volume:
    status, reason = VolumeStatus.READY, ""
    if holders := [held["InstanceId"] for held in disk.get("Attachments", ())]:
        status, reason = VolumeStatus.IN_USE, f"attached to {', '.join(holders)}"
    elif disk["State"] != "available":
        status, reason = VolumeStatus.NOT_READY, f"AWS gives its state as {disk['State']}"
    return replace(
        volume,
        provider_id=disk["VolumeId"],
        region=api.region,
        zone=disk["AvailabilityZone"],
        size_gb=disk["Size"],
        hourly=disks.hourly(disk),
        shared=False,
        status=status,
        reason=reason,
    )
