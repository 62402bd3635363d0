"""Lambda's instances: what to ask for, finding them, and ending them."""

import contextlib
import hashlib
import re
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from core.provision.base import rented, tags
from core.provision.base.errors import Missing
from core.provision.contract import Machine, MachineState, MachineStatus, Order
from core.provision.lambda_cloud.api import Api
from core.provision.lambda_cloud.replies import Image, Instance, Launched, SshKey
from skytui.model.errors import BadRequest, Scope, Transient
from skytui.model.resources import Resources
from skytui.task.images import images_in

# Powered off from inside, an instance is `unhealthy`, and billed like any other.
_STATES = {
    "booting": (MachineState.RUNNING, ""),
    "active": (MachineState.RUNNING, ""),
    "unhealthy": (MachineState.RUNNING, "Lambda calls it unhealthy"),
    "terminating": (MachineState.STOPPING, "Lambda is terminating it"),
    "terminated": (MachineState.GONE, ""),
    "preempted": (MachineState.GONE, "preempted"),
}


def legal_labels(wanted: Resources) -> dict[str, str]:
    return {key: value[:128] for key, value in wanted.labels.items() if re.fullmatch("[a-z][a-z0-9:-]{1,54}", key)}


async def specification(api: Api, order: Order) -> dict[str, Any]:
    """What the launches of all an order's nodes have in common."""
    marks = legal_labels(order.resources) | tags.of_order(order)
    wanted: dict[str, Any] = {
        "region_name": order.offer.region,
        "instance_type_name": order.offer.instance_type,
        "tags": [{"key": key, "value": value} for key, value in marks.items()],
    }
    if image := images_in(order.resources, order.offer.region).machine:
        wanted["image"] = await _image(api, image, order.offer.region)
    key = await _registered_key(api, order.home_id)
    api.accounts.remember(api.key, key.id)
    return wanted | {"ssh_key_names": [key.name]}


async def launch(api: Api, body: dict[str, Any]) -> str:
    launched = await api.call("POST", "/instance-operations/launch", Launched, body, repeatable=False)
    if not launched.instance_ids:
        raise Transient("Lambda accepted the launch, and named no instance.")
    return launched.instance_ids[0]


async def listing(api: Api) -> list[Instance]:
    return await api.get("/instances", list[Instance])


async def named(api: Api, name: str) -> Sequence[str]:
    return [each.id for each in await listing(api) if each.name == name and each.status != "terminated"]


async def look_up(api: Api, instance_id: str) -> Instance | None:
    with contextlib.suppress(Missing):
        return await api.get(f"/instances/{instance_id}", Instance)
    return None


def machine_status(machine: Machine, instance: Instance) -> MachineStatus:
    state, reason = _STATES.get(instance.status, (MachineState.UNKNOWN, f"Lambda calls it {instance.status}"))
    present = replace(
        machine,
        provider_id=instance.id,
        ssh=replace(machine.ssh, host=instance.ip or machine.ssh.host),
        internal_address=instance.private_ip or machine.internal_address,
        price=instance.instance_type.price,
    )
    doubtful, preempted = instance.status == "unhealthy", instance.status == "preempted"
    return MachineStatus(machine=present, state=state, reason=reason, doubtful=doubtful, preempted=preempted)


async def terminate(api: Api, instance_id: str) -> None:
    """One to a call, since an id that is gone would fail the others."""
    with contextlib.suppress(Missing):
        await api.call("POST", "/instance-operations/terminate", object, {"instance_ids": [instance_id]})


async def has_ended(api: Api, instance_id: str) -> bool:
    instance = await look_up(api, instance_id)
    return instance is None or instance.status in ("terminated", "preempted")


async def await_end(api: Api, instance_id: str) -> None:
    async for _ in rented.polls(api.context, f"Lambda to terminate {instance_id}"):
        if await has_ended(api, instance_id):
            break


async def _image(api: Api, name: str, region: str | None) -> dict[str, str]:
    images = [image for image in await api.get("/images", list[Image]) if image.region.name == region]
    if any(image.id == name for image in images):
        return {"id": name}
    families = sorted({image.family for image in images})
    if name not in families:
        fix = f"Its families there are {', '.join(families)}." if families else ""
        raise BadRequest(f"Lambda has no image {name} in {region}.", fix=fix, scope=Scope.REGION)
    return {"family": name}


async def _registered_key(api: Api, home_id: str) -> SshKey:
    """It stays in the account, for all the clusters of this home."""
    public = rented.public_key(api.context)

    async def find() -> SshKey | None:
        keys = await api.get("/ssh-keys", list[SshKey])
        return next((key for key in keys if key.public_key.split()[:2] == public.split()), None)

    if key := await find():
        return key
    name = f"skytui-{home_id}-{hashlib.sha256(public.encode()).hexdigest()[:8]}"
    try:
        return await api.call("POST", "/ssh-keys", SshKey, {"name": name, "public_key": public})
    except BadRequest:
        if key := await find():  # Another launch was quicker.
            return key
        raise
