"""Nebius as a provider. The modules that need its SDK are imported only once `_api` has loaded that."""

import contextlib
import importlib.util
import shlex
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from core.provision.base import threads
from core.provision.base.rented import proxy_command
from core.provision.capabilities import Remains
from core.provision.contract import Machine, MachineStatus, Order, ProviderContext, Reporter, Traits
from core.provision.nebius import credentials, offers, self_ending
from core.provision.port_policy import PortPolicy, PortRules, of_own_group
from skytui.model.cloud_settings.aws import for_cluster
from skytui.model.errors import BadCredentials, NotSetUp, Scope
from skytui.model.infra import CloudResource, ResourceListing
from skytui.model.offer import Quote
from skytui.model.resources import Resources
from skytui.model.volume import Volume

if TYPE_CHECKING:
    from core.provision.nebius.api import Api

_HONOURED = "instance_type use_spot image_id disk_size disk_tier network_tier labels ports volumes"
_INSTALL = f"Install skytui with its extra `[nebius]`, or run `{shlex.quote(sys.executable)} -m pip install -U nebius`."


class NebiusProvider:
    traits = Traits(
        rented=True,
        gives_notice=True,
        home_is_ours=True,
        spot_stops=True,
        autodown_by="node, then engine",
        honours=frozenset(_HONOURED.split()),
    )

    def __init__(self, context: ProviderContext) -> None:
        self._context = context

    async def check(self, region: str | None) -> str:
        api = await self._api()
        from core.provision.nebius import projects

        tenant = await projects.tenant(api)
        await projects.regions_of_all(api, tenant)
        return tenant

    async def offers(self, wanted: Resources, num_nodes: int) -> Quote:
        rooms = []
        if wanted.accelerator or wanted.instance_type:
            with contextlib.suppress(BadCredentials):  # Prices need neither credentials nor the SDK.
                api = await self._api()
                from core.provision.nebius import advisor

                rooms = await advisor.glance(api)
        return await offers.quote(self._context, wanted, num_nodes, rooms)

    async def create(self, order: Order, recorded: Sequence[Machine], reporter: Reporter) -> Sequence[Machine]:
        api = await self._api()
        from core.provision.nebius import creation

        return await creation.create(api, order, recorded, reporter)

    async def list(self, machines: Sequence[Machine]) -> Sequence[MachineStatus]:
        api = await self._api()
        from core.provision.nebius import instances

        return await instances.look(api, machines)

    async def terminate(self, order: Order, machines: Sequence[Machine], reporter: Reporter) -> None:
        api = await self._api()
        from core.provision.nebius import teardown

        await teardown.terminate(api, order, machines, reporter)

    async def stop(self, machines: Sequence[Machine], reason: str) -> None:
        api = await self._api()
        from core.provision.nebius import instances

        await instances.stop(api, machines)

    async def start(self, order: Order, machines: Sequence[Machine], reporter: Reporter) -> Sequence[Machine]:
        api = await self._api()
        from core.provision.nebius import instances

        return await instances.start(api, machines, reporter)

    async def ending_script(self, order: Order, machines: Sequence[Machine], *, down: bool) -> str:
        return self_ending.script(machines, down=down)

    async def spot_prices(self, order: Order, since: float) -> Sequence[tuple[float, float]]:
        api = await self._api()
        from core.provision.nebius import spot_price

        return await spot_price.steps(api, order, since)

    def port_policy(self, region: str | None, cluster: str) -> PortPolicy:
        settings = self._context.settings.nebius
        proxied = bool(proxy_command(settings.ssh_proxy_command, region or ""))
        return of_own_group(for_cluster(settings.security_group_name, cluster), proxied=proxied)

    async def open_ports(
        self, order: Order, machines: Sequence[Machine], rules: PortRules, reporter: Reporter
    ) -> Sequence[Machine]:
        api = await self._api()
        from core.provision.nebius import network

        await network.open_ports(api, order, machines[0].details["project"], rules)
        return machines

    async def list_resources(self) -> ResourceListing:
        api = await self._api()
        from core.provision.nebius import survey

        return await survey.list_resources(api)

    async def remains(self, order: Order, machines: Sequence[Machine]) -> Remains:
        api = await self._api()
        from core.provision.nebius import survey

        return await survey.remains(api, order, machines)

    async def delete_resource(self, resource: CloudResource) -> None:
        api = await self._api()
        from core.provision.nebius import survey

        await survey.delete_resource(api, resource)

    async def create_volume(self, volume: Volume, reporter: Reporter) -> Volume:
        api = await self._api()
        from core.provision.nebius import filesystems

        return await filesystems.create(api, volume, reporter)

    async def look_at_volume(self, volume: Volume) -> Volume:
        api = await self._api()
        from core.provision.nebius import filesystems

        return await filesystems.look(api, volume)

    async def delete_volume(self, volume: Volume) -> None:
        api = await self._api()
        from core.provision.nebius import filesystems

        await filesystems.delete(api, volume)

    async def mount_volumes(self, order: Order, machines: Sequence[Machine], reporter: Reporter) -> None:
        await self._api()
        from core.provision.nebius import mounting

        await mounting.mount_all(self._context, machines)

    async def _api(self) -> "Api":
        has_sdk = importlib.util.find_spec("nebius")
        try:
            login = credentials.find(self._context.caller, self._context.settings.nebius.credentials_file_path)
        except NotSetUp as error:
            raise NotSetUp(
                error.message, fix=error.fix if has_sdk else f"{_INSTALL} {error.fix}", scope=error.scope
            ) from None

        def load() -> "Api":
            try:
                from core.provision.nebius.api import Api
            except ImportError as error:
                said = f"cannot be loaded ({error})" if has_sdk else "is not installed"
                raise BadCredentials(f"The Nebius SDK {said}.", fix=_INSTALL, scope=Scope.PROVIDER) from None
            return Api(self._context, login)

        return await threads.reading(load)
