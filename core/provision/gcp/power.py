"""Stops and starts machines. Each step goes by the state that GCP reports, so any of them can be repeated."""

import contextlib
from collections.abc import Sequence

from core.provision.base import cloud_init, rented
from core.provision.base.errors import Denied, Missing
from core.provision.contract import Machine, Order, ProviderContext, Reporter
from core.provision.gcp import instances, template
from core.provision.gcp.api import Compute
from core.provision.gcp.errors import Json
from core.remote.concurrency import each
from skytui.model.errors import NoCapacity, ProviderError, WrongState


async def stop(context: ProviderContext, machines: Sequence[Machine]) -> None:
    api = instances.api_for(context, machines)

    async def one(machine: Machine, instance: Json | None) -> None:
        if instance and instance["status"] not in instances.STOPPED:
            with contextlib.suppress(Missing):
                # Without this, the types that come with local SSDs refuse to stop.
                await api.change("POST", f"{instances.path_of(machine)}/stop", discardLocalSsd="true")

    await each((one(*pair) for pair in zip(machines, await _at_rest(context, machines), strict=True)), finish_all=True)


async def start(
    context: ProviderContext, order: Order, machines: Sequence[Machine], reporter: Reporter
) -> list[Machine]:
    api, found = instances.api_for(context, machines), await _at_rest(context, machines, reporter)
    for machine, instance in zip(machines, found, strict=True):
        if instance is None:
            raise WrongState(f"The machine {machine.id} no longer exists at GCP.", fix="Tear the cluster down.")

    async def one(machine: Machine, instance: Json | None) -> None:
        if instance and instance["status"] in instances.STOPPED:
            verb = "resume" if instance["status"] == "SUSPENDED" else "start"
            if order.timers and verb == "start":
                await _give_timers(api, order, instances.path_of(machine), instance)
            await api.change("POST", f"{instances.path_of(machine)}/{verb}")

    reporter.waiting("waiting for GCP to start the machines", context.settings.provision.provider_timeout)
    await each((one(*pair) for pair in zip(machines, found, strict=True)), finish_all=True)
    return await until_running(context, machines, reporter)


async def _give_timers(api: Compute, order: Order, path: str, instance: Json) -> None:
    wanted = template.scheduling(order, api.context.settings.gcp)
    if wanted.get("maxRunDuration") != instance.get("scheduling", {}).get("maxRunDuration"):
        await api.change("POST", f"{path}/setScheduling", wanted)
    items = [
        item | {"value": cloud_init.with_timers(item["value"], order)} if item["key"] == "user-data" else item
        for item in instance["metadata"].get("items", ())
    ]
    with contextlib.suppress(Denied):  # The machine then has its earlier timers until the engine reaches it.
        await api.change(
            "POST", f"{path}/setMetadata", {"fingerprint": instance["metadata"]["fingerprint"], "items": items}
        )


async def until_running(context: ProviderContext, machines: Sequence[Machine], reporter: Reporter) -> list[Machine]:
    """After their operation has succeeded. Returns them with their addresses."""
    ready: list[Machine] = []
    async for _ in rented.polls(context, "the machines to run", reporter):
        ready = []
        for machine, instance in zip(machines, await instances.find(context, machines), strict=True):
            if instance is None:
                raise ProviderError(f"The machine {machine.id} was deleted before it ran.")
            if instance["status"] in instances.STOPPED + instances.STOPPING:
                raise NoCapacity(f"GCP stopped the machine {machine.id} as soon as it had started.")
            if instance["status"] == "RUNNING" and instances.address_of(machine, instance):
                ready.append(instances.located(machine, instance))
        if len(ready) == len(machines):
            break
    return ready


async def _at_rest(
    context: ProviderContext, machines: Sequence[Machine], reporter: Reporter | None = None
) -> list[Json | None]:
    found: list[Json | None] = []
    async for _ in rented.polls(context, "the machines to stop", reporter):
        found = await instances.find(context, machines)
        if not any(instance and instance["status"] in instances.STOPPING for instance in found):
            break
    return found
