import contextlib
import itertools

import pytest

from core.catalog.lists import Catalog
from core.provision.aws.provider import AwsProvider
from core.provision.contract import Order, ProviderContext
from core.remote.pool import LinkPool
from skytui.config.load import load_config
from skytui.model.resources import Resources
from tests.fakes.aws.bed import Bed
from tests.support.providers import RecordingReporter
from tests.support.sandbox import Sandbox


class User:
    """Calls the provider as an engine would, with the sandbox's present config and variables."""

    def __init__(self, bed):
        self.bed, self.box = bed, bed.box
        self.reporter = RecordingReporter()
        self._catalog, self._numbers = Catalog(), itertools.count()

    @property
    def provider(self):
        box = self.box
        settings = load_config(box.home, box.caller).settings
        return AwsProvider(ProviderContext(box.home, box.caller, settings, LinkPool(), "home", catalog=self._catalog))

    async def quote(self, **wanted):
        return await self.provider.offers(Resources(cloud="aws", **wanted), 1)

    async def order(self, nodes=1, cluster="dev", home_id="home", **wanted):
        offer = (await self.quote(**wanted)).offers[0]
        name = f"{cluster}-{next(self._numbers)}"
        names = {"name": name, "cluster_id": name, "cluster": cluster, "home_id": home_id, "owner": "First.Last"}
        self.reporter = RecordingReporter()
        return Order(**names, offer=offer, resources=Resources(**wanted), num_nodes=nodes)

    async def create(self, order):
        """Create the order's machines. A second call with the same order is a replay."""
        self.reporter.record(await self.provider.create(order, self.reporter.machines, self.reporter))
        return self.reporter.machines

    async def launch(self, **options):
        order = await self.order(**options)
        return order, await self.create(order)

    async def down(self, order, machines=()):
        await self.provider.terminate(order, machines, self.reporter)

    @property
    def request(self):
        return self.bed.sent("RunInstances")[-1]


@pytest.fixture
def user(tmp_path):
    """Return the user of a simulated account whose instances have no hosts."""
    with contextlib.ExitStack() as exits:
        bed = Bed(Sandbox(tmp_path), None, exits)
        bed.lag = 0.02
        yield User(bed)
