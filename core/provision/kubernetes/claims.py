"""Volumes as PersistentVolumeClaims: those that outlive clusters, and those that go with one."""

import contextlib
import math
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from core.provision.base import tags
from core.provision.contract import Order
from core.provision.kubernetes import pod_status
from core.provision.kubernetes.nodes import GB, quantity
from core.provision.kubernetes.place import Place
from core.remote.concurrency import each
from core.remote.kube.api import Json, Refused
from skytui.model.errors import BadRequest, ProviderError, Scope
from skytui.model.volume import SHARED_ACCESS_MODES, Volume, VolumeStatus
from skytui.task.quantities import parse_size

KIND = "persistentvolumeclaims"
_SKYPILOT_NAME = "skypilot-name"
_TROUBLES = ("ProvisioningFailed", "FailedBinding")


async def create(place: Place, volume: Volume) -> Volume:
    if volume.use_existing:
        claim = await _existing(place, volume.name)
    else:
        labels = volume.labels | tags.of_volume(volume, place.context.home_id)
        claim = await _ensure(place, volume.id, labels, volume.size_gb or 0, volume.config)
    spec = claim["spec"]
    mode = next((mode for mode in SHARED_ACCESS_MODES if mode in spec["accessModes"]), spec["accessModes"][0])
    found = {"namespace": place.namespace, "access_mode": mode, "storage_class_name": spec.get("storageClassName")}
    return replace(
        volume,
        region=place.name,
        provider_id=claim["metadata"]["name"],
        size_gb=_size_gb(claim),
        shared=mode in SHARED_ACCESS_MODES,
        config=volume.config | {key: value for key, value in found.items() if value},
    )


async def look_at(place: Place, volume: Volume) -> Volume:
    claim = await place.get(KIND, volume.provider_id)
    if claim is None:
        return replace(volume, status=VolumeStatus.NOT_READY, reason="its claim was deleted outside skytui")
    volume = replace(volume, size_gb=_size_gb(claim))
    if trouble := await _trouble(place, claim):
        return replace(volume, status=VolumeStatus.NOT_READY, reason=trouble)
    users = [pod["metadata"]["name"] for pod in await place.all("pods", {}) if _mounts(pod, volume.provider_id)]
    if users:
        return replace(volume, status=VolumeStatus.IN_USE, reason=f"pod {users[0]} mounts it")
    return replace(volume, status=VolumeStatus.READY, reason="")


async def delete(place: Place, volume: Volume) -> None:
    await place.delete_if_made(KIND, volume.id)


def ephemeral_names(order: Order) -> dict[int, str]:
    """By position in the order's volumes."""
    return {index: f"{order.name}-v{index}" for index, each in enumerate(order.volumes) if each.volume is None}


async def create_ephemeral(place: Place, order: Order) -> None:
    mounts = {name: order.volumes[index].mount for index, name in ephemeral_names(order).items()}
    await each(
        (
            _ensure(place, name, mount.labels | tags.of_order(order), parse_size(mount.size or ""), mount.config)
            for name, mount in mounts.items()
        ),
        finish_all=True,
    )


async def _ensure(
    place: Place, name: str, labels: Mapping[str, str], size_gb: float, config: Mapping[str, Any]
) -> Json:
    spec = {
        "accessModes": [config.get("access_mode") or "ReadWriteOnce"],
        "resources": {"requests": {"storage": f"{math.ceil(size_gb * 1024)}Mi"}},
    }
    if class_name := config.get("storage_class_name"):
        await _require_class(place, class_name)
        spec["storageClassName"] = class_name
    return await place.ensure(KIND, {"metadata": place.metadata(name, labels), "spec": spec})


async def _require_class(place: Place, name: str) -> None:
    """Kubernetes would accept the claim, and leave it pending for ever."""
    try:
        classes = await place.cluster_wide("/apis/storage.k8s.io/v1/storageclasses")
        names = [each["metadata"]["name"] for each in classes["items"]]
        # A class can also be just a name that volumes made by hand go by.
        if name not in names:
            volumes = await place.cluster_wide("/api/v1/persistentvolumes")
            names += [each["spec"].get("storageClassName") for each in volumes["items"]]
    except Refused:
        return
    if name not in names:
        fix = f"It has {', '.join(sorted(set(filter(None, names)))) or 'none'}."
        raise BadRequest(f"Context '{place.name}' has no storage class '{name}'.", fix=fix, scope=Scope.REGION)


async def _existing(place: Place, name: str) -> Json:
    if claim := await place.get(KIND, name):
        return claim
    claims = await place.all(KIND, {})
    for claim in claims:
        if claim["metadata"].get("labels", {}).get(_SKYPILOT_NAME) == name:
            return claim
    names = ", ".join(claim["metadata"]["name"] for claim in claims[:20])
    raise BadRequest(
        f"Namespace {place.namespace} of context '{place.name}' has no claim '{name}'.",
        fix=f"It has {names or 'none'}. `config.namespace` names another namespace.",
    )


async def _trouble(place: Place, claim: Json) -> str | None:
    """A claim that only waits for its first pod has none."""
    phase = claim["status"].get("phase")
    if claim["metadata"].get("deletionTimestamp"):
        return "its claim is being deleted"
    if phase == "Lost":
        return "its claim has lost its disk"
    if phase == "Pending":
        with contextlib.suppress(ProviderError):
            events = await place.all("events", {"fieldSelector": f"involvedObject.uid={claim['metadata']['uid']}"})
            events.sort(key=lambda event: event.get("lastTimestamp") or "")
            if events and events[-1].get("reason") in _TROUBLES:
                return str(events[-1].get("message"))
    return None


def _mounts(pod: Json, claim: str) -> bool:
    names = (each.get("persistentVolumeClaim", {}).get("claimName") for each in pod["spec"].get("volumes", ()))
    return claim in names and not pod_status.has_ended(pod)


def _size_gb(claim: Json) -> float:
    size = claim["status"].get("capacity", {}).get("storage") or claim["spec"]["resources"]["requests"]["storage"]
    return round(quantity(size) / GB, 3)
