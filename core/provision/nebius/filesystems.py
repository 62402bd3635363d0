"""Shared filesystems as volumes."""

import contextlib
import math

from msgspec.structs import replace
from nebius.api.nebius.common.v1 import ResourceMetadata
from nebius.api.nebius.compute import v1 as compute

from core.provision.base import tags
from core.provision.base.errors import Missing
from core.provision.contract import Reporter
from core.provision.nebius import hardware, projects
from core.provision.nebius.api import Api
from skytui.model.errors import BadRequest
from skytui.model.volume import Volume, VolumeStatus

_STATUSES = {"CREATING": VolumeStatus.CREATING, "READY": VolumeStatus.READY, "UPDATING": VolumeStatus.READY}


async def create(api: Api, volume: Volume, reporter: Reporter) -> Volume:
    project = await projects.project_in(api, volume.region or "")
    if volume.use_existing:
        for found in await api.all(api.filesystems.list, compute.ListFilesystemsRequest(parent_id=project)):
            if volume.name in (found.metadata.name, found.metadata.id):
                return _described(volume, found)
        fix = "Check its name and region, or leave out `use_existing` to create it."
        raise BadRequest(f"The Nebius project {project} has no filesystem {volume.name}.", fix=fix)
    labels = volume.labels | tags.of_volume(volume, api.context.home_id)
    kind = compute.FilesystemSpec.FilesystemType.NETWORK_SSD
    request = compute.CreateFilesystemRequest(
        metadata=ResourceMetadata(parent_id=project, name=volume.id, labels=labels),
        spec=compute.FilesystemSpec(type=kind, size_gibibytes=math.ceil(volume.size_gb or 0)),
    )
    made = await api.create(api.filesystems, request, "the filesystem", reporter)
    return await look(api, replace(volume, provider_id=made))


async def look(api: Api, volume: Volume) -> Volume:
    try:
        return _described(
            volume, await api.read(api.filesystems.get, compute.GetFilesystemRequest(id=volume.provider_id))
        )
    except Missing:
        return replace(volume, status=VolumeStatus.NOT_READY, reason="Nebius no longer has it", hourly=0)


async def delete(api: Api, volume: Volume) -> None:
    with contextlib.suppress(Missing, projects.NoProject):
        filesystem = volume.provider_id
        if not filesystem:
            project = await projects.project_in(api, volume.region or "")
            filesystem = (await api.named(api.filesystems, project, volume.id)).metadata.id
        await api.delete(api.filesystems, compute.DeleteFilesystemRequest(id=filesystem))


def _described(volume: Volume, filesystem: compute.Filesystem) -> Volume:
    state, size = filesystem.status.state.name, filesystem.status.size_bytes / 2**30
    status, reason = _STATUSES.get(state, VolumeStatus.NOT_READY), ""
    users = [*filesystem.status.read_write_attachments, *filesystem.status.read_only_attachments]
    if users and status is VolumeStatus.READY:
        status, reason = VolumeStatus.IN_USE, f"attached to {', '.join(users)}"
    elif status is VolumeStatus.NOT_READY:
        reason = filesystem.status.state_description or f"Nebius gives its state as {state}"
    return replace(
        volume,
        provider_id=filesystem.metadata.id,
        size_gb=size,
        hourly=hardware.filesystem_price(size),
        shared=True,
        status=status,
        reason=reason,
    )
