"""Amazon EC2."""

from collections.abc import Sequence

from core.provision.aws import (
    creation,
    firewall,
    instances,
    mounting,
    notice,
    offers,
    permissions,
    power,
    registry,
    survey,
    teardown,
    volumes,
    zones,
)
from core.provision.aws.api import Api
from core.provision.aws.profile import Profile
from core.provision.aws.refusals import is_forbidden
from core.provision.base.rented import POWER_OFF, identity, proxy_command
from core.provision.capabilities import CannotSwitch, Remains
from core.provision.contract import Machine, MachineStatus, Order, ProviderContext, RegistryLogin, Reporter, Traits
from core.provision.port_policy import PortPolicy, PortRules, of_own_group
from core.remote.concurrency import each
from skytui.model.cloud_settings.aws import by_pattern, for_cluster
from skytui.model.errors import ProviderError
from skytui.model.infra import CloudResource, ResourceListing
from skytui.model.offer import Quote
from skytui.model.resources import Resources
from skytui.model.volume import Volume


class AwsProvider:
    traits = Traits(
        rented=True,
        gives_notice=True,
        home_is_ours=True,
        honours=frozenset(
            {"instance_type", "use_spot", "image_id", "local_disk", "disk_size", "disk_tier", "network_tier"}
            | {"labels", "ports", "volumes"}
        ),
    )

    def __init__(self, context: ProviderContext) -> None:
        self._context = context

    async def check(self, region: str | None) -> str:
        Profile(self._context.caller).require()
        account = await zones.account_id(self._context)
        zones.forget_failure(self._context)
        return account

    async def missing_permissions(self, region: str | None) -> Sequence[str]:
        return await permissions.missing(self._api(None))

    async def offers(self, wanted: Resources, num_nodes: int) -> Quote:
        return await offers.quote(self._context, wanted)

    async def create(self, order: Order, recorded: Sequence[Machine], reporter: Reporter) -> Sequence[Machine]:
        return await creation.create(self._api(order.offer.region), order, recorded, reporter)

    async def list(self, machines: Sequence[Machine]) -> Sequence[MachineStatus]:
        return await instances.sight(self._api(machines[0].region), machines) if machines else []

    async def terminate(self, order: Order, machines: Sequence[Machine], reporter: Reporter) -> None:
        await teardown.terminate(self._api(order.offer.region), order, machines, reporter)

    async def stop(self, machines: Sequence[Machine], reason: str) -> None:
        if machines:
            await power.stop(self._api(machines[0].region), machines)

    async def start(self, order: Order, machines: Sequence[Machine], reporter: Reporter) -> Sequence[Machine]:
        return await power.start(self._api(order.offer.region), order, machines, reporter)

    async def ending_script(self, order: Order, machines: Sequence[Machine], *, down: bool) -> str:
        api, behaviour = self._api(order.offer.region), {"Value": "terminate" if down else "stop"}
        if order.offer.spot:  # Those always terminate.
            return POWER_OFF
        try:
            await each(
                api.call(
                    "ec2:ModifyInstanceAttribute",
                    InstanceId=machine.provider_id,
                    InstanceInitiatedShutdownBehavior=behaviour,
                )
                for machine in machines
            )
        except ProviderError as error:
            if not is_forbidden(error):
                raise
            refusal = CannotSwitch(error.message, fix=error.fix, scope=error.scope)
            refusal.script = POWER_OFF
            raise refusal from error
        return POWER_OFF

    async def registry_login(self, machine: Machine, login: RegistryLogin) -> RegistryLogin:
        return await registry.login_for(self._context, machine, login)

    def notice_script(self, order: Order) -> str:
        return notice.script(self._context.settings.aws.metadata_endpoint) if order.offer.spot else ""

    def port_policy(self, region: str | None, cluster: str) -> PortPolicy:
        settings = self._context.settings.aws
        proxied = bool(proxy_command(settings.ssh_proxy_command, region or ""))
        return of_own_group(for_cluster(settings.security_group_name, cluster), proxied=proxied)

    async def open_ports(
        self, order: Order, machines: Sequence[Machine], rules: PortRules, reporter: Reporter
    ) -> Sequence[Machine]:
        await firewall.open_ports(self._api(order.offer.region), order, rules)
        return machines

    async def list_resources(self) -> ResourceListing:
        return await survey.list_resources(self._context)

    async def remains(self, order: Order, machines: Sequence[Machine]) -> Remains:
        return await survey.remains(self._api(order.offer.region), order)

    async def delete_resource(self, resource: CloudResource) -> None:
        await survey.delete_resource(self._api(resource.region), resource)

    async def create_volume(self, volume: Volume, reporter: Reporter) -> Volume:
        return await volumes.create(self._api(volume.region), volume, reporter)

    async def look_at_volume(self, volume: Volume) -> Volume:
        return await volumes.look_at(self._api(volume.region), volume)

    async def delete_volume(self, volume: Volume) -> None:
        await volumes.delete(self._api(volume.region), volume)

    async def mount_volumes(self, order: Order, machines: Sequence[Machine], reporter: Reporter) -> None:
        await mounting.mount_all(self._api(order.offer.region), order, machines[0], reporter)

    def identity_reaches(self, store: str) -> bool:
        rules = by_pattern(self._context.settings.aws.remote_identity)
        return store == "s3" and "*" in dict(rules) and all(identity(setting) for _, setting in rules)

    def _api(self, region: str | None) -> Api:
        return Api(self._context, region)
