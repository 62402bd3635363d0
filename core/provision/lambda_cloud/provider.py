"""Lambda as a provider. Its instances cannot stop, and end their own bill only with a node key."""

from collections.abc import Sequence
from functools import partial

from core.provision.base import clearing, create_once, node_keys, tags, volume_links
from core.provision.capabilities import Remains
from core.provision.contract import Machine, MachineStatus, Order, ProviderContext, Reporter, Traits
from core.provision.lambda_cloud import creation, filesystems, firewall, instances, offers, self_ending, survey
from core.provision.lambda_cloud.api import Api
from core.provision.lambda_cloud.replies import SshKey
from core.provision.port_policy import PortPolicy, PortRules
from core.remote.concurrency import each
from skytui.model.infra import CloudResource, ResourceListing
from skytui.model.offer import Quote
from skytui.model.resources import Resources
from skytui.model.volume import Volume


class LambdaProvider:
    traits = Traits(
        rented=True,
        home_is_ours=True,
        autostop_by="engine",
        autodown_by="engine",
        takes_node_key=True,
        # `use_spot` is here so that `offers` may say why not.
        honours=frozenset({"instance_type", "image_id", "labels", "ports", "volumes", "use_spot"}),
    )

    def __init__(self, context: ProviderContext) -> None:
        self._context = context
        self._api = Api(context)
        self.traits = node_keys.traits(self.traits, context.settings.lambda_cloud.node_key_file)

    async def check(self, region: str | None) -> str:
        keys = await self._api.get("/ssh-keys", list[SshKey])

        async def visible_ids() -> Sequence[str]:
            return [*(key.id for key in keys), *(found.id for found in await filesystems.listing(self._api))]

        return await self._api.accounts.identify(self._api.key, visible_ids)

    async def offers(self, wanted: Resources, num_nodes: int) -> Quote:
        return await offers.quote(self._api, wanted)

    async def create(self, order: Order, recorded: Sequence[Machine], reporter: Reporter) -> Sequence[Machine]:
        return await creation.create(self._api, order, recorded, reporter)

    async def list(self, machines: Sequence[Machine]) -> Sequence[MachineStatus]:
        return create_once.machine_statuses(
            self._context, machines, await instances.listing(self._api), instances.machine_status
        )

    async def terminate(self, order: Order, machines: Sequence[Machine], reporter: Reporter) -> None:
        async def find() -> Sequence[str]:
            listed = [found for found in await instances.listing(self._api) if found.status != "terminated"]
            return [found.id for found in listed if found.marks.get(tags.MADE_FOR) == order.name]

        async def release() -> bool:
            return not firewall.applies(order.offer.region) or await firewall.remove_if_unused(self._api, order.name)

        end, has_ended = partial(instances.terminate, self._api), partial(instances.has_ended, self._api)
        calls = clearing.Calls(find, end, has_ended, release)
        await clearing.clear(self._context, machines, reporter, calls, f"the firewall ruleset of {order.name}")

    async def ending_script(self, order: Order, machines: Sequence[Machine], *, down: bool) -> str:
        return self_ending.script(self._api) if down and self._api.settings.node_key_file else ""

    async def check_node_key(self) -> None:
        await self_ending.check_key(self._api)

    async def give_node_key(self, machine: Machine) -> str:
        return await self_ending.give_key(self._api, machine)

    def port_policy(self, region: str | None, cluster: str) -> PortPolicy:
        if firewall.applies(region):
            return PortPolicy()
        return PortPolicy(control="none", audience=f"everyone, since {region} has no firewall", forwarded=True)

    async def open_ports(
        self, order: Order, machines: Sequence[Machine], rules: PortRules, reporter: Reporter
    ) -> Sequence[Machine]:
        await firewall.open_ports(self._api, order, rules, reporter)
        return machines

    async def list_resources(self) -> ResourceListing:
        return await survey.list_resources(self._api)

    async def remains(self, order: Order, machines: Sequence[Machine]) -> Remains:
        return await survey.remains(self._api, order)

    async def delete_resource(self, resource: CloudResource) -> None:
        await survey.delete_resource(self._api, resource)

    async def create_volume(self, volume: Volume, reporter: Reporter) -> Volume:
        return await filesystems.create(self._api, volume)

    async def look_at_volume(self, volume: Volume) -> Volume:
        return await filesystems.look_at(self._api, volume)

    async def delete_volume(self, volume: Volume) -> None:
        await filesystems.delete(self._api, volume)

    async def mount_volumes(self, order: Order, machines: Sequence[Machine], reporter: Reporter) -> None:
        for attachment in order.volumes:
            assert attachment.volume
            root = filesystems.mount_point(attachment.volume.provider_id)
            await each(volume_links.link(self._context, machine, root, attachment, reporter) for machine in machines)
