"""Fixtures for the clouds that are built on RestCloud."""

import contextlib
import importlib
import secrets
from types import SimpleNamespace

import pytest

from core.provision.contract import Order, ProviderContext
from core.provision.registry import provider_for
from core.remote.pool import LinkPool
from skytui.config.load import load_config
from skytui.model.resources import Resources


class EmptyRack:
    """Its machines exist only in the API's answers."""

    hosts = None

    def create(self, name, user, public_key, gpus=()):
        return SimpleNamespace(name=name, address="127.0.0.1", is_on=True, destroy=lambda: None)


class Direct:
    """Uses a provider as the engine would, with no engine. It is the reporter too."""

    def __init__(self, bed):
        self.bed = bed
        self.notes, self.recorded = [], ()

    def provider(self, registry=None):
        box = self.bed.box
        settings = load_config(box.home, box.caller).settings
        return provider_for(
            self.bed.cloud, ProviderContext(box.home, box.caller, settings, LinkPool(), "0123456789ab", registry)
        )

    async def quote(self, nodes=1, **wanted):
        return await self.provider().offers(Resources(cloud=self.bed.cloud, **wanted), nodes)

    async def places(self, **wanted):
        return [(offer.infra, offer.price) for offer in (await self.quote(**wanted)).offers]

    async def objections(self, **wanted):
        quote = await self.quote(**wanted)
        assert not quote.offers
        return "; ".join(each.reason for each in quote.ruled_out)

    async def order(self, nodes=1, **wanted):
        name, offer = f"c-{secrets.token_hex(4)}", (await self.quote(nodes, **wanted)).offers[0]
        names = {"name": name, "cluster_id": name, "cluster": "c", "home_id": "0123456789ab", "owner": "me"}
        return Order(**names, offer=offer, resources=Resources(**wanted), num_nodes=nodes)

    async def create(self, order, recorded=(), registry=None):
        return await self.provider(registry).create(order, recorded, self)

    def note(self, text):
        self.notes.append(text)

    def waiting(self, detail, limit=None):
        pass

    def record(self, machines):
        self.recorded = tuple(machines)


@pytest.fixture
def direct(sky, cloud):
    return Direct(sky.open(cloud))


@pytest.fixture
def dry(sandbox, cloud):
    """This is like `direct`, but has no machines behind the API, and so needs no root."""
    module = importlib.import_module(f"tests.fakes.{cloud.replace('lambda', 'lambda_cloud')}.bed")
    with contextlib.ExitStack() as exits:
        yield Direct(module.Bed(sandbox, EmptyRack(), exits))
