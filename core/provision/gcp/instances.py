"""Finds the instances that our machines are, and reads their state and addresses."""

import contextlib
from collections.abc import Sequence
from datetime import datetime

from msgspec.structs import replace

from core.provision.base import rented, tags
from core.provision.base.errors import Missing
from core.provision.contract import Machine, ProviderContext
from core.provision.gcp.api import Compute
from core.provision.gcp.errors import Json
from core.remote.concurrency import each

STOPPED = ("TERMINATED", "STOPPED", "SUSPENDED")  # TERMINATED is GCP's word for stopped.
STOPPING = ("PENDING_STOP", "STOPPING", "SUSPENDING", "DEPROVISIONING")


def api_for(context: ProviderContext, machines: Sequence[Machine]) -> Compute:
    """Machines stay in the project that they were made in, whichever is chosen now."""
    return Compute(context, machines[0].details.get("project") if machines else None)


def path_of(machine: Machine) -> str:
    return f"projects/{machine.details['project']}/zones/{machine.zone}/instances/{machine.id}"


async def find(context: ProviderContext, machines: Sequence[Machine]) -> list[Json | None]:
    """For each machine its instance, if there is one. It takes one listing of each zone."""
    listed: dict[str, Json] = {}
    api = api_for(context, machines)
    for zone in dict.fromkeys(path_of(machine).rpartition("/")[0] for machine in machines):
        listed |= {f"{zone}/{item['name']}": item for item in await api.items(zone, filter=f"labels.{tags.HOME}:*")}

    async def one(machine: Machine) -> Json | None:
        instance = listed.get(path_of(machine))
        if instance is None:
            with contextlib.suppress(Missing):  # It may only have lost its labels.
                instance = await api.get(path_of(machine))
        # One with another id has only taken the name of ours.
        return instance if instance and machine.provider_id in ("", instance["id"]) else None

    return await each(map(one, machines))


def address_of(machine: Machine, instance: Json) -> str:
    """Empty while it has none, as when it is stopped."""
    interface = _interface(instance)
    if machine.details["address"] == "internal":
        return str(interface.get("networkIP", ""))
    return str((interface.get("accessConfigs") or [{}])[0].get("natIP", ""))


def located(machine: Machine, instance: Json) -> Machine:
    """It keeps its last addresses while it has none."""
    ssh = rented.ssh_at(machine, address_of(machine, instance) or machine.ssh.host)
    inside = _interface(instance).get("networkIP") or machine.internal_address
    stops_at = moment(instance.get("resourceStatus", {}).get("scheduling", {}), "terminationTimestamp")
    return replace(machine, ssh=ssh, provider_id=instance["id"], internal_address=inside, stops_at=stops_at)


def moment(resource: Json, field: str) -> float | None:
    return datetime.fromisoformat(resource[field]).timestamp() if resource.get(field) else None


def _interface(instance: Json) -> Json:
    interfaces: list[Json] = instance.get("networkInterfaces") or [{}]
    return interfaces[0]
