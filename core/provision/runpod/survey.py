"""Finds the pods and network volumes of all skytui homes in the account, and removes single ones."""

import contextlib
from datetime import datetime

from core.provision.base import create_once, tags
from core.provision.runpod import network_volumes, pods, registries, specification
from core.provision.runpod.api import Api
from core.provision.runpod.hardware import country_of
from core.provision.runpod.replies import NetworkVolume, Pod
from skytui.model.infra import CloudResource, ResourceListing


async def list_resources(api: Api) -> ResourceListing:
    machines = map(_pod_resource, await pods.listing(api))
    volumes = map(_volume_resource, await network_volumes.listing(api))
    return ResourceListing(resources=tuple(filter(None, (*machines, *volumes))))


async def delete_resource(api: Api, resource: CloudResource) -> None:
    if resource.kind == "volume":
        await api.delete(f"/network-volumes/{resource.id}")
        return
    await pods.terminate(api, resource.id)
    await registries.remove(api, resource.made_for)


def _pod_resource(pod: Pod) -> CloudResource | None:
    marks, created_at = specification.marks_of(pod), None
    if tags.HOME not in marks:
        return None
    with contextlib.suppress(ValueError):
        created_at = datetime.fromisoformat(pod.created_at).timestamp()
    hardware = f"{pod.gpu.count}x {pod.gpu.id}" if pod.gpu else f"{pod.cpu.vcpu_count:g} vCPUs" if pod.cpu else "pod"
    return CloudResource(
        cloud="runpod",
        region=country_of(pod.data_center_id or ""),
        zone=pod.data_center_id or "",
        kind="machine",
        id=pod.id,
        name=pod.name,
        detail=f"{hardware}, {pod.status.lower()}",
        hourly=pods.hourly(pod),
        created_at=created_at,
        **tags.provenance(marks),
    )


def _volume_resource(volume: NetworkVolume) -> CloudResource | None:
    provenance = create_once.volume_provenance(volume.name)
    if not provenance:
        return None
    return CloudResource(
        cloud="runpod",
        region=country_of(volume.data_center),
        zone=volume.data_center,
        kind="volume",
        id=volume.id,
        name=volume.name,
        detail=f"network volume, {volume.size} GB",
        hourly=network_volumes.hourly(volume),
        **provenance,
    )
