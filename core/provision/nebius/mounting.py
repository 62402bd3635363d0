"""The filesystems that a cluster's machines get: its volumes, and those that the config gives the region."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from nebius.api.nebius.compute import v1 as compute

from core.provision.base import node_scripts
from core.provision.contract import Machine, Order, ProviderContext
from core.remote.concurrency import each
from skytui.model.cloud_settings.nebius import NebiusSettings
from skytui.model.errors import NodeError


class Mount(NamedTuple):
    filesystem: str
    target: str
    sub_path: str
    read_only: bool


def mounts_of(order: Order, settings: NebiusSettings) -> list[Mount]:
    mounts = [
        Mount(each.volume.provider_id, each.path, each.mount.sub_path or "", each.mount.mode == "ro")
        for each in order.volumes
        if each.volume
    ]
    for number, given in enumerate(settings.region(order.offer.region).filesystems, 1):
        target = given.mount_path or f"/mnt/filesystem-skypilot-{number}"  # Where SkyPilot's users look for it.
        mounts.append(Mount(given.filesystem_id, target, "", given.attach_mode == "READ_ONLY"))
    return sorted(mounts, key=lambda mount: mount.target)


def attachments(mounts: Sequence[Mount]) -> list[compute.AttachedFilesystemSpec]:
    modes = compute.AttachedFilesystemSpec.AttachMode
    written = {mount.filesystem for mount in mounts if not mount.read_only}
    return [
        compute.AttachedFilesystemSpec(
            attach_mode=modes.READ_WRITE if filesystem in written else modes.READ_ONLY,
            mount_tag=_tag(filesystem),
            existing_filesystem=compute.ExistingFilesystem(id=filesystem),
        )
        for filesystem in dict.fromkeys(mount.filesystem for mount in mounts)
    ]


async def mount_all(context: ProviderContext, machines: Sequence[Machine]) -> None:
    """Those that each was made with, whatever the config says now."""

    async def on(machine: Machine) -> None:
        for fields in json.loads(machine.details["mounts"]):
            await _mount(context, machine, Mount(*fields))

    await each(map(on, machines))


async def _mount(context: ProviderContext, machine: Machine, mount: Mount) -> None:
    variables = {"tag": _tag(mount.filesystem), "target": mount.target, "sub_path": mount.sub_path}
    variables["mode"] = "ro" if mount.read_only else "rw"
    done = await node_scripts.mount(context, machine, Path(__file__).with_name("mount.sh"), variables)
    if done.code != 0:
        raise NodeError(f"Cannot mount the filesystem at {mount.target}: {done.complaint}.")


def _tag(filesystem: str) -> str:
    return f"fs-{filesystem.rpartition('-')[2]}"[:36]
