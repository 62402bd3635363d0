"""Mounts an order's EBS volumes on its machine."""

import shlex
from pathlib import Path

import asyncssh

from core import installation
from core.provision import tags
from core.provision.aws import volumes
from core.provision.aws.api import Api, Record, tags_of
from core.provision.contract import Attachment, Machine, Order, Reporter
from skytui.model.errors import BadRequest, Scope, Unreachable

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
        script = _script(attachment, disk, machine, new, api.context.settings.provision.api_timeout)
        if "formatted" in await _run(api, machine, script, volume.name):
            reporter.note(f"formatted the blank volume {volume.name} as ext4")
        if new:
            await api.call("ec2:CreateTags", Resources=[volume.provider_id], Tags=[{"Key": _FORMATTED, "Value": "yes"}])


def _script(attachment: Attachment, disk: Record, machine: Machine, new: bool, patience: float) -> str:
    devices = (held["Device"] for held in disk["Attachments"] if held["InstanceId"] == machine.provider_id)
    variables = {
        "volume": disk["VolumeId"],
        "attached_as": next(devices, ""),
        "new": "yes" if new else "no",
        "patience": str(round(patience)),
        "user": machine.ssh.user,
        "target": attachment.path,
        "sub_path": attachment.mount.sub_path or "",
        "options": attachment.mount.mode or "rw",
    }
    body = installation.read(Path(__file__).with_name("mount_volume.sh")).decode()
    return "".join(f"{name}={shlex.quote(value)}\n" for name, value in variables.items()) + body


async def _run(api: Api, machine: Machine, script: str, name: str) -> str:
    link = await api.context.link(machine.ssh)
    limit = api.context.settings.provision.provider_timeout
    try:
        # The braces make sh read all of it before any command can take from its input.
        done = await link.connection.ssh.run("sudo -n sh -s", input=f"{{\n{script}}} </dev/null\n", timeout=limit)
    except (OSError, asyncssh.Error) as error:
        raise Unreachable(f"{machine.ssh}: no answer while mounting the volume {name}.") from error
    if done.exit_status != 0:
        said = " ".join(str(done.stderr).split())[-300:].rstrip(".")
        raise BadRequest(f"Cannot mount the volume {name}: {said}.", scope=Scope.PROVIDER)
    return str(done.stdout)
