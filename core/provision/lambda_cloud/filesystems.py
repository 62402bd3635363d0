"""Volumes of the type `lambda-filesystem`."""

import contextlib
from collections.abc import Sequence

from msgspec.structs import replace

from core.provision.base import create_once, rented
from core.provision.base.errors import Missing
from core.provision.contract import Order
from core.provision.lambda_cloud.api import Api, InUse
from core.provision.lambda_cloud.replies import Filesystem
from skytui.model.errors import BadRequest
from skytui.model.volume import Volume, VolumeStatus

_PER_GIB_MONTH = 0.20  # USD, of what is used. The API does not give it.


async def listing(api: Api) -> list[Filesystem]:
    return await api.get("/file-systems", list[Filesystem])


def hourly(filesystem: Filesystem) -> float:
    return (filesystem.bytes_used or 0) / 2**30 * _PER_GIB_MONTH / rented.HOURS_PER_MONTH


async def create(api: Api, volume: Volume) -> Volume:
    """Lambda refuses a second filesystem of the same name, so asking again is harmless."""
    name = create_once.volume_name(volume, api.context.home_id)
    found = await _find(api, volume)
    if volume.use_existing and len(found) != 1:
        where = f" in {volume.region}" if volume.region else ""
        raise BadRequest(
            f"Lambda has {'several filesystems' if found else 'no filesystem'} named {name}{where}.",
            fix="Check its name, and give its region as in `infra: lambda/us-east-1`.",
        )
    if not found:
        try:
            found = [await api.call("POST", "/filesystems", Filesystem, {"name": name, "region": volume.region})]
        except BadRequest:
            if not (found := await _find(api, volume)):
                raise
    api.accounts.remember(api.key, found[0].id)
    return _as_seen(volume, found[0])


async def look_at(api: Api, volume: Volume) -> Volume:
    if found := await _find(api, volume):
        seen = _as_seen(volume, found[0])
        return replace(seen, status=VolumeStatus.IN_USE, reason="an instance mounts it") if found[0].is_in_use else seen
    return replace(volume, status=VolumeStatus.NOT_READY, reason="Lambda does not list it", hourly=0.0)


async def delete(api: Api, volume: Volume) -> None:
    if volume.use_existing:
        return
    for filesystem in [volume.provider_id] if volume.provider_id else [each.id for each in await _find(api, volume)]:
        await delete_by_id(api, filesystem)


async def delete_by_id(api: Api, filesystem_id: str) -> None:
    try:
        with contextlib.suppress(Missing):
            await api.call("DELETE", f"/filesystems/{filesystem_id}", object)
    except InUse as error:
        raise BadRequest("An instance still mounts this filesystem.", fix="Terminate that first.") from error


def mounts(order: Order) -> Sequence[dict[str, str]]:
    """Lambda mounts only under a few folders, so the task's paths are linked to these afterwards."""
    ids = dict.fromkeys(attachment.volume.provider_id for attachment in order.volumes if attachment.volume)
    return [{"file_system_id": each, "mount_point": mount_point(each)} for each in ids]


def mount_point(filesystem_id: str) -> str:
    return f"/lambda/nfs/{filesystem_id}"


async def _find(api: Api, volume: Volume) -> list[Filesystem]:
    name = create_once.volume_name(volume, api.context.home_id)
    if volume.provider_id:
        return [each for each in await listing(api) if each.id == volume.provider_id]
    return [each for each in await listing(api) if each.name == name and volume.region in (None, each.region.name)]


def _as_seen(volume: Volume, filesystem: Filesystem) -> Volume:
    place = {"region": filesystem.region.name, "provider_id": filesystem.id}
    return replace(
        volume, **place, size_gb=None, shared=True, hourly=hourly(filesystem), status=VolumeStatus.READY, reason=""
    )
