"""Looks at a pool's hosts: what they have, who has them, and whether they suit a task."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from core.agent.host import lease
from core.agent.methods import Methods
from core.provision.base import own_hardware
from core.provision.contract import ProviderContext
from core.remote.aliases import resolve_pool_host
from core.remote.channel import Channel
from core.remote.target import SshTarget
from skytui.model.errors import AccessDenied, HostRefused, NodeError, Unreachable
from skytui.model.offer import Shape
from skytui.model.resources import Resources
from skytui.model.settings import PoolHost

_HARDWARE_LIFE = 30  # Someone may begin to use a GPU.
_STRAGGLER_WAIT = 0.5  # Once enough hosts have answered, for a better one that is slower.


class Look(NamedTuple):
    target: SshTarget
    channel: Channel
    hardware: dict[str, Any]
    holder: dict[str, Any] | None


@dataclass(frozen=True)
class Probe:
    host: PoolHost
    target: SshTarget | None = None
    shape: Shape | None = None
    objection: str = ""
    silent: bool = False  # It did not answer, and may yet.
    busy: bool = False  # It would do, but for its lease or for others' use of its GPUs.


async def look_at(host: PoolHost, context: ProviderContext, *, needs_gpus: bool) -> Look:
    """Raises Unreachable or NodeError."""
    connection, channel = await context.link(await resolve_pool_host(host, context.caller))
    hardware = channel.hardware
    if not hardware or time.monotonic() - hardware["read_at"] > _HARDWARE_LIFE:
        hardware = await channel.call("", Methods.hardware, needs_gpus=needs_gpus, shared=True)
        hardware["read_at"] = time.monotonic()
    channel.hardware = None if hardware["gpu_error"] or hardware["taken"] else hardware
    return Look(connection.target, channel, hardware, await channel.call("", Methods.lease_holder))


async def probe_all(
    hosts: Sequence[PoolHost], wanted: Resources, enough: int, context: ProviderContext
) -> Sequence[Probe]:
    """In the file's order. A host that is down delays nothing while others will do."""
    tasks = [asyncio.create_task(_probe(host, wanted, context, several=enough > 1)) for host in hosts]
    try:
        for next_answer in asyncio.as_completed(tasks):
            enough -= not (await next_answer).objection
            if enough <= 0:
                await asyncio.wait(tasks, timeout=_STRAGGLER_WAIT)
                break
        return [task.result() for task in tasks if task.done()]
    finally:
        for task in tasks:
            task.cancel()


async def _probe(host: PoolHost, wanted: Resources, context: ProviderContext, *, several: bool) -> Probe:
    if wanted.max_hourly_cost and host.price_per_hour > wanted.max_hourly_cost:
        return Probe(host, objection=f"{host.address}: it costs more than max_hourly_cost")
    try:
        target, channel, hardware, holder = await look_at(host, context, needs_gpus=bool(wanted.accelerator))
        lack = await _lack(host, channel, wanted, context, several=several)
    except (Unreachable, NodeError) as error:
        final = isinstance(error, HostRefused | AccessDenied | NodeError)
        said = str(error if final else error.message).removesuffix(".")
        named = host.address in said
        return Probe(host, objection=said if named else f"{host.address}: {said}", silent=not final)
    misfit = own_hardware.misfit(hardware | {"taken": []}, wanted) or lack
    objection = misfit or (holder is not None and describe_lease(holder)) or own_hardware.misfit(hardware, wanted)
    shape = own_hardware.shape_of(hardware)
    return Probe(
        host, target, shape, f"{host.address}: {objection}" if objection else "", busy=bool(objection and not misfit)
    )


async def _lack(
    host: PoolHost, channel: Channel, wanted: Resources, context: ProviderContext, *, several: bool
) -> str | None:
    lack: str | None = await channel.call("", Methods.logout_problem)
    if wanted.image_id and not lack:  # Only a container's gets this far.
        gpus, network = bool(wanted.accelerator), several or bool(wanted.ports)
        lack = await channel.call("", Methods.docker_problem, needs_gpus=gpus, needs_network=network)
    if context.needs_fuse and not lack:
        lack = await channel.call("", Methods.fuse_problem, for_container=bool(wanted.image_id))
    if context.mount_targets and not (lack or wanted.image_id):
        lack = await channel.call("", Methods.mount_problem, targets=context.mount_targets, may_sudo=host.sudo)
    return lack


def best_first(probes: Sequence[Probe]) -> list[Probe]:
    """The cheapest, and of those the ones with the fewest GPUs, so that a small job leaves the big hosts free."""
    fitting = [probe for probe in probes if not probe.objection]
    return sorted(fitting, key=lambda probe: (probe.host.price_per_hour, len(probe.shape.gpus) if probe.shape else 0))


def objections(probes: Sequence[Probe]) -> str:
    return "; ".join(probe.objection for probe in probes if probe.objection) or "it has too few hosts"


def lessee(holder: dict[str, Any]) -> str:
    return f"cluster {holder.get('cluster', '?')} of {holder.get('owner', '?')}"


def describe_lease(holder: dict[str, Any]) -> str:
    return f"it is leased to {lessee(holder)} (in {lease.PATH} there)"
