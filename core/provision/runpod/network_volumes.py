"""Volumes of the type `runpod-network-volume`."""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from core.provision.base import create_once, rented
from core.provision.runpod.api import Api
from core.provision.runpod.hardware import country_of
from core.provision.runpod.replies import NetworkVolume
from skytui.model.errors import BadRequest
from skytui.model.volume import Volume, VolumeStatus

_PER_GB_MONTH = 0.07  # USD, for the standard tier. The API does not give it.


async def listing(api: Api) -> list[NetworkVolume]:
    return await api.listing("/network-volumes", "networkVolumes", NetworkVolume)


def hourly(found: NetworkVolume) -> float:
    return found.size * _PER_GB_MONTH / rented.HOURS_PER_MONTH


async def create(api: Api, volume: Volume) -> Volume:
    found = await _find(api, volume)
    if volume.use_existing and len(found) != 1:
        where = f" in {volume.zone}" if volume.zone else ""
        raise BadRequest(
            f"RunPod has {'several network volumes' if found else 'no network volume'} named {volume.name}{where}.",
            fix="Check its name, and give its data centre as in `infra: runpod/RO/EU-RO-1`.",
        )
    made = found[0] if found else await _ask(api, volume)
    api.accounts.remember(api.key, made.id)
    return _as_seen(volume, made)


async def look_at(api: Api, volume: Volume) -> Volume:
    if found := await _find(api, volume):
        return _as_seen(volume, found[0])
    return replace(volume, status=VolumeStatus.NOT_READY, reason="RunPod does not list it", hourly=0.0)


async def delete(api: Api, volume: Volume) -> None:
    """By name too, since names need not be unique, and a creation that had no answer may have made a second."""
    if not volume.use_existing:
        twins = await _find(api, replace(volume, provider_id=""))
        for each in filter(None, {volume.provider_id, *(twin.id for twin in twins)}):
            await api.delete(f"/network-volumes/{each}")


async def _ask(api: Api, volume: Volume) -> NetworkVolume:
    name = create_once.volume_name(volume, api.context.home_id)
    body = {"name": name, "size": math.ceil(volume.size_gb or 0), "dataCenter": (volume.zone or "").upper()}
    return await api.create("/network-volumes", body, NetworkVolume)


async def _find(api: Api, volume: Volume) -> Sequence[NetworkVolume]:
    listed, name = await listing(api), create_once.volume_name(volume, api.context.home_id)
    if volume.provider_id:
        return [each for each in listed if each.id == volume.provider_id]
    return [
        each for each in listed if each.name == name and (volume.zone or each.data_center).upper() == each.data_center
    ]


def _as_seen(volume: Volume, found: NetworkVolume) -> Volume:
    place = {"region": country_of(found.data_center), "zone": found.data_center, "provider_id": found.id}
    return replace(
        volume, **place, size_gb=found.size, shared=True, hourly=hourly(found), status=VolumeStatus.READY, reason=""
    )
