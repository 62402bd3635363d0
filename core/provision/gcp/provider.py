"""GCP as a provider."""

from collections.abc import Sequence

from core.provision.base.errors import Denied, Missing
from core.provision.base.rented import proxy_command
from core.provision.capabilities import Remains
from core.provision.contract import Machine, MachineStatus, Order, ProviderContext, Reporter, Traits
from core.provision.gcp import (
    creation,
    instances,
    offers,
    permissions,
    power,
    self_ending,
    sightings,
    survey,
    teardown,
    template,
)
from core.provision.gcp.api import Compute
from core.provision.port_policy import PortPolicy, PortRules
from skytui.model.errors import BadCredentials, Scope
from skytui.model.infra import CloudResource, ResourceListing
from skytui.model.offer import Quote
from skytui.model.resources import Resources

_HONOURED = ("instance_type", "use_spot", "image_id", "disk_size", "disk_tier", "network_tier", "labels", "ports")


class GcpProvider:
    traits = Traits(
        rented=True,
        gives_notice=True,
        home_is_ours=True,
        spot_stops=True,
        autodown_by="node, then engine",
        honours=frozenset(_HONOURED),
    )

    def __init__(self, context: ProviderContext) -> None:
        self._context = context

    async def check(self, region: str | None) -> str:
        api = Compute(self._context)
        try:
            await api.get(api.path(), fields="name")
        except (Missing, Denied) as error:
            fix = f"{error.fix} Choose another project with `gcloud config set project ID`, or gcp.project_id.".strip()
            message = f"The GCP project {api.project} cannot be used: {error.message}"
            raise BadCredentials(message, fix=fix, scope=Scope.PROVIDER) from None
        return api.project

    async def missing_permissions(self, region: str | None) -> Sequence[str]:
        return await permissions.missing(self._context)

    async def offers(self, wanted: Resources, num_nodes: int) -> Quote:
        return await offers.quote(self._context, wanted)

    async def create(self, order: Order, recorded: Sequence[Machine], reporter: Reporter) -> Sequence[Machine]:
        return await creation.create(self._context, order, recorded, reporter)

    async def list(self, machines: Sequence[Machine]) -> Sequence[MachineStatus]:
        return await sightings.look(self._context, machines)

    async def terminate(self, order: Order, machines: Sequence[Machine], reporter: Reporter) -> None:
        await teardown.terminate(self._context, order, machines, reporter)

    async def stop(self, machines: Sequence[Machine], reason: str) -> None:
        await power.stop(self._context, machines)

    async def start(self, order: Order, machines: Sequence[Machine], reporter: Reporter) -> Sequence[Machine]:
        return await power.start(self._context, order, machines, reporter)

    async def ending_script(self, order: Order, machines: Sequence[Machine], *, down: bool) -> str:
        return await self_ending.script(self._context, machines, down=down)

    def port_policy(self, region: str | None, cluster: str) -> PortPolicy:
        return PortPolicy(forwarded=bool(proxy_command(self._context.settings.gcp.ssh_proxy_command, region or "")))

    async def open_ports(
        self, order: Order, machines: Sequence[Machine], rules: PortRules, reporter: Reporter
    ) -> Sequence[Machine]:
        firewall = creation.firewall(instances.api_for(self._context, machines), order.name, machines)
        await firewall.open_ports(machines[0].details["network"], rules.openings)
        return machines

    async def list_resources(self) -> ResourceListing:
        return await survey.list_resources(self._context)

    async def remains(self, order: Order, machines: Sequence[Machine]) -> Remains:
        return await survey.remains(self._context, order, machines)

    async def delete_resource(self, resource: CloudResource) -> None:
        await survey.delete_resource(self._context, resource)

    def identity_reaches(self, store: str) -> bool:
        return store == "gcs" and template.service_account(self._context.settings.gcp, "") is not None
