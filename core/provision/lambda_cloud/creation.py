"""Launches an order's instances one by one, as Lambda's limits allow, and waits until they have booted."""

import contextlib
import functools
import time
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from core.provision.base import create_once, rented
from core.provision.base.errors import Throttled
from core.provision.contract import Machine, MachineState, Order, Reporter
from core.provision.lambda_cloud import filesystems, firewall, instances, offers, self_ending
from core.provision.lambda_cloud.api import Api
from skytui.model.errors import ProviderError

_USER = "ubuntu"


async def create(api: Api, order: Order, recorded: Sequence[Machine], reporter: Reporter) -> Sequence[Machine]:
    intents = create_once.Intents(api.context, recorded, reporter, functools.partial(instances.named, api))
    wanted, price = None, None
    for rank in range(order.num_nodes):
        if not await intents.exists(rank):
            price = price or await offers.require_stock(api, order)
            machine = rented.intended(api.context, order, rank, _USER, price)
            wanted = wanted or await _prepare(api, order, reporter)
            own = {"name": machine.id, "user_data": self_ending.user_data(api, order, machine)}
            await _launch(api, machine, rank, wanted | own, intents, reporter)
    machines = [await _booted(api, machine, reporter) for machine in intents.machines]
    await intents.end_twins(functools.partial(instances.terminate, api))
    return machines


async def _prepare(api: Api, order: Order, reporter: Reporter) -> dict[str, Any]:
    wanted = await instances.specification(api, order)
    rulesets = [{"id": ruleset} for ruleset in await firewall.ensure(api, order, reporter)]
    optional = {"firewall_rulesets": rulesets, "file_system_mounts": filesystems.mounts(order)}
    return wanted | {key: value for key, value in optional.items() if value}


async def _launch(
    api: Api, machine: Machine, rank: int, wanted: dict[str, Any], intents: create_once.Intents, reporter: Reporter
) -> None:
    request = functools.partial(instances.launch, api, wanted)
    turn = f"node {rank}'s turn: Lambda allows one launch in {api.settings.launch_interval:g} s"
    reporter.waiting(f"waiting for {turn}")
    async for _ in rented.polls(api.context, turn, reporter):
        with contextlib.suppress(Throttled):  # Someone else on the account took it.
            async with api.launch_turn():
                await intents.ask(rank, replace(machine, created_at=time.time()), request)
            break


async def _booted(api: Api, machine: Machine, reporter: Reporter) -> Machine:
    def is_booting() -> bool:
        return bool(found and found.status == "booting")

    async for _ in rented.polls(api.context, f"{machine.id} to boot", reporter, under_way=is_booting):
        found = await instances.look_up(api, machine.provider_id)
        machine_status = instances.machine_status(machine, found) if found else rented.unlisted(api.context, machine)
        if machine_status.state in (MachineState.STOPPING, MachineState.GONE):
            raise ProviderError(f"{machine.id} was {found.status if found else 'terminated'} while it booted.")
        if found and found.status == "active" and found.ip:
            break
    return machine_status.machine
