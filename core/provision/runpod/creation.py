"""Asks for an order's pod once, and waits until it serves SSH."""

import functools
from collections.abc import Sequence

from core.provision.base import create_once, rented
from core.provision.contract import Machine, Order, Reporter
from core.provision.runpod import offers, pods, registries, self_ending, specification
from core.provision.runpod.api import Api
from core.provision.runpod.hardware import PodType, disk_price
from core.provision.runpod.replies import Pod


async def create(api: Api, order: Order, recorded: Sequence[Machine], reporter: Reporter) -> Sequence[Machine]:
    intents = create_once.Intents(api.context, recorded, reporter, functools.partial(pods.named, api))
    if not await intents.exists(0):
        await _ask(api, order, intents)
    api.accounts.remember(api.key, intents.machines[0].provider_id)
    machine = await pods.started(api, intents.machines[0], specification.public_ports(order), reporter)
    await intents.end_twins(functools.partial(pods.terminate, api))
    return [machine]


async def _ask(api: Api, order: Order, intents: create_once.Intents) -> None:
    kind = PodType.named(order.offer.instance_type)
    assert kind  # `offers` lets no other through.
    live, zones = await offers.require_stock(api, order, kind)
    body = specification.pod_for(api.context, order, kind, live.id, zones)
    if order.timers and (key := api.usable_node_key()):
        body["env"][self_ending.KEY_VARIABLE] = key
    price = (kind.price(live) or order.offer.price) + disk_price(body["disk"])
    machine = rented.intended(api.context, order, 0, "root", price)
    if registry := await registries.ensure(api, order):
        body["registry"] = registry

    async def request() -> str:
        return (await api.create("/pods", body, Pod)).id

    await intents.ask(0, machine, request)
