"""Mounts an order's EBS volumes on its machine."""

from pathlib import Path

from core.provision.aws import volumes
from core.provision.aws.api import Api, tags_of
from core.provision.base import node_scripts, tags
from core.provision.contract import Machine, Order, Reporter
from skytui.model.errors import BadRequest, Scope

# Once it is set, a volume whose file system is damaged is never taken for a new one.
_FORMATTED = "skytui-formatted"


async def mount_all(api: Api, order: Order, machine: Machine, reporter: Reporter) -> None:
    await volumes.attach(api, order, machine, reporter)  # Someone may have detached one from the stopped machine.
    for attachment in sorted(order.volumes, key=lambda each: each.path):
        volume = attachment.volume
        assert volume
        [disk] = await volumes.describe(api, [volume.provider_id])
        marked = tags_of(disk)
        new = marked.get(tags.MADE_FOR) == volume.id and _FORMATTED not in marked
        devices = (held["Device"] for held in disk["Attachments"] if held["InstanceId"] == machine.provider_id)
        variables = {
            "volume": disk["VolumeId"],
            "attached_as": next(devices, ""),
            "new": "yes" if new else "no",
            "patience": str(round(api.context.settings.provision.api_timeout)),
            "target": attachment.path,
            "sub_path": attachment.mount.sub_path or "",
            "mode": attachment.mount.mode or "rw",
        }
        done = await node_scripts.mount(api.context, machine, Path(__file__).with_name("mount_volume.sh"), variables)
        if done.code != 0:
            raise BadRequest(f"Cannot mount the volume {volume.name}: {done.complaint}.", scope=Scope.PROVIDER)
        if "formatted" in done.output:
            reporter.note(f"formatted the blank volume {volume.name} as ext4")
        if new:
            await api.call("ec2:CreateTags", Resources=[volume.provider_id], Tags=[{"Key": _FORMATTED, "Value": "yes"}])
