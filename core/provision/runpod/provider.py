"""RunPod as a provider. It does not stop pods, since that wipes their disks."""

from collections.abc import Sequence
from functools import partial

from core.provision.base import clearing, create_once, node_keys, volume_links
from core.provision.contract import Machine, MachineStatus, Order, ProviderContext, Reporter, Traits
from core.provision.port_policy import PortPolicy, PortRules
from core.provision.runpod import (
    creation,
    network_volumes,
    offers,
    permissions,
    pods,
    registries,
    self_ending,
    specification,
    survey,
)
from core.provision.runpod.api import Api
from skytui.model.infra import CloudResource, ResourceListing
from skytui.model.offer import Quote
from skytui.model.resources import Resources
from skytui.model.volume import Volume


class RunPodProvider:
    traits = Traits(
        rented=True,
        home_is_ours=True,
        runs_images=True,
        bare_default_image=True,
        autostop_by="engine",
        autodown_by="engine",  # The pod tries first, but RunPod does not promise that it may.
        takes_node_key=True,
        # `use_spot` is here so that `offers` may say why not.
        honours=frozenset({"instance_type", "image_id", "disk_size", "ports", "volumes", "use_spot"}),
    )

    def __init__(self, context: ProviderContext) -> None:
        self._context = context
        self._api = Api(context)
        self.traits = node_keys.traits(self.traits, context.settings.runpod.node_key_file)

    async def check(self, region: str | None) -> str:
        volumes = await network_volumes.listing(self._api)
        await permissions.require(self._api)

        async def visible_ids() -> Sequence[str]:
            return [*(volume.id for volume in volumes), *(pod.id for pod in await pods.listing(self._api))]

        return await self._api.accounts.identify(self._api.key, visible_ids)

    async def missing_permissions(self, region: str | None) -> Sequence[str]:
        return [f"read {name}" for name in await permissions.unreadable(self._api)]

    async def offers(self, wanted: Resources, num_nodes: int) -> Quote:
        return await offers.quote(self._api, wanted, num_nodes)

    async def create(self, order: Order, recorded: Sequence[Machine], reporter: Reporter) -> Sequence[Machine]:
        return await creation.create(self._api, order, recorded, reporter)

    async def list(self, machines: Sequence[Machine]) -> Sequence[MachineStatus]:
        return create_once.machine_statuses(self._context, machines, await pods.listing(self._api), pods.machine_status)

    async def terminate(self, order: Order, machines: Sequence[Machine], reporter: Reporter) -> None:
        calls = clearing.Calls(
            find=partial(pods.named, self._api, order.node_id(0)),
            end=partial(pods.delete, self._api),
            has_ended=partial(pods.has_ended, self._api),
            release=partial(registries.remove_if_unused, self._api, order.name),
        )
        await clearing.clear(self._context, machines, reporter, calls, f"the registry login of {order.name}")

    async def ending_script(self, order: Order, machines: Sequence[Machine], *, down: bool) -> str:
        return self_ending.script(self._context.settings.runpod.endpoint) if down else ""

    async def check_node_key(self) -> None:
        await self_ending.check_key(self._api)

    async def give_node_key(self, machine: Machine) -> str:
        return await self_ending.give_key(self._api, machine)

    def port_policy(self, region: str | None, cluster: str) -> PortPolicy:
        return PortPolicy(control="switch", forwarded=True, fixed=True)

    async def open_ports(
        self, order: Order, machines: Sequence[Machine], rules: PortRules, reporter: Reporter
    ) -> Sequence[Machine]:
        """Changing a pod's ports would restart it, which wipes its disk."""
        return machines

    async def list_resources(self) -> ResourceListing:
        return await survey.list_resources(self._api)

    async def delete_resource(self, resource: CloudResource) -> None:
        await survey.delete_resource(self._api, resource)

    async def create_volume(self, volume: Volume, reporter: Reporter) -> Volume:
        return await network_volumes.create(self._api, volume)

    async def look_at_volume(self, volume: Volume) -> Volume:
        return await network_volumes.look_at(self._api, volume)

    async def delete_volume(self, volume: Volume) -> None:
        await network_volumes.delete(self._api, volume)

    async def mount_volumes(self, order: Order, machines: Sequence[Machine], reporter: Reporter) -> None:
        root = specification.mount_point(order)
        for attachment in order.volumes:
            if attachment.path != root:
                await volume_links.link(self._context, machines[0], root, attachment, reporter)
