"""Makes all the machines of an order with one request, which GCP carries out whole or not at all."""

import contextlib
import uuid
from collections.abc import Sequence

from msgspec.structs import replace

from core.provision.base import rented
from core.provision.base.errors import Denied, Exists, Missing
from core.provision.contract import Machine, Order, ProviderContext, Reporter
from core.provision.gcp import hardware, instances, logins, network, power, template
from core.provision.gcp.api import Compute
from core.provision.gcp.errors import Json
from skytui.model.errors import BadRequest, ProviderError, Scope, Transient
from skytui.model.resources import DEFAULT_DISK_GB


def request_id(order: Order) -> str:
    """The same for each replay of the order, to which GCP then answers with the first one's operation."""
    return str(uuid.uuid5(uuid.NAMESPACE_URL, f"skytui:{order.home_id}/{order.name}"))


async def create(
    context: ProviderContext, order: Order, recorded: Sequence[Machine], reporter: Reporter
) -> Sequence[Machine]:
    api, machines = instances.api_for(context, recorded), recorded
    if not recorded or not all(machine.provider_id for machine in recorded):
        machines = await _ask(api, order, recorded, reporter)
    machines = await power.until_running(context, machines, reporter)
    reporter.record(machines)
    # Only now, so that the many zones that have no capacity cost no firewall rules. The machines boot meanwhile.
    await _open_firewall(api, order, machines, reporter)
    return machines


def firewall(api: Compute, order_name: str, machines: Sequence[Machine]) -> network.Firewall:
    if machines:
        return network.Firewall(api, machines[0].details["network"].split("/")[1], order_name)
    return network.Firewall(api, network.host_project(api.context.settings, api.project), order_name)


async def _ask(api: Compute, order: Order, recorded: Sequence[Machine], reporter: Reporter) -> Sequence[Machine]:
    subnet = await network.choose_subnet(api, order.offer.region or "")
    image, disk = await _boot_disk(api, order, reporter)
    login = await logins.arrange(api)
    machines = recorded or [_intended(api, order, rank, login.user, subnet, disk) for rank in range(order.num_nodes)]
    boot = template.boot_disk(disk, image)
    body = {
        "count": str(order.num_nodes),
        "minCount": str(order.num_nodes),
        "perInstanceProperties": {machine.id: {} for machine in machines},
        "instanceProperties": template.properties(order, api.context.settings.gcp, api.project, subnet, login, boot),
    }
    reporter.record(machines)
    try:
        failure = await api.outcome(await _send(api, order, body, recorded, reporter), "GCP to find machines", reporter)
    except Exists:
        return machines  # GCP has forgotten the request id, but has the machines.
    if failure and not isinstance(failure, Exists):
        reporter.record(())
        # A replay would get this same operation, so its failure is final.
        raise ProviderError(failure.message) if isinstance(failure, Transient) else failure
    return machines


async def _send(api: Compute, order: Order, body: Json, recorded: Sequence[Machine], reporter: Reporter) -> Json:
    path = "/" + api.path("zones", order.offer.zone or "", "instances", "bulkInsert")
    try:
        # Not repeated here, so that a refusal is known to be of the only request that has left.
        return await api.call("POST", path, repeatable=False, params={"requestId": request_id(order)}, json=body)
    except ProviderError as error:
        if not recorded and not isinstance(error, Transient | Exists):
            reporter.record(())
        raise


async def _boot_disk(api: Compute, order: Order, reporter: Reporter) -> tuple[str, hardware.Disk]:
    wanted = order.resources
    images = hardware.images(order.offer, wanted, api.project)
    for image in images:
        with contextlib.suppress(Missing, Denied):
            least = int((await api.get(image)).get("diskSizeGb", 0))
            break
    else:
        scope = Scope.REGION if isinstance(wanted.image_id, dict) else Scope.PROVIDER
        fix = "Name one as `image_id: projects/PROJECT/global/images/NAME`."
        raise BadRequest(f"The image {images[0]} does not exist, or you may not use it.", fix=fix, scope=scope)
    if image != images[0]:
        reporter.note(f"warning: the usual GPU image is not available, so it is {image}, which has no CUDA toolkit.")
    size = wanted.disk_size or DEFAULT_DISK_GB
    if size < least:
        reporter.note(f"warning: the disk gets {least} GB, not {size}, since the image needs that much.")
    return image, hardware.Disk.for_tier(order.offer.instance_type or "", wanted.disk_tier, max(size, least))


def _intended(api: Compute, order: Order, rank: int, user: str, subnet: network.Subnet, disk: hardware.Disk) -> Machine:
    offer, settings = order.offer, api.context.settings.gcp
    extras = hardware.running_extras(offer.instance_type or "", spot=offer.spot, public=not settings.use_internal_ips)
    machine = rented.intended(api.context, order, rank, user, offer.price + (disk.hourly or 0) + extras)
    address = "internal" if settings.use_internal_ips else "public"
    command = rented.proxy_command(settings.ssh_proxy_command, machine.region)
    return replace(
        machine,
        stopped_price=disk.hourly or 0,
        details={"project": api.project, "network": subnet.network, "address": address, "proxy_command": command}
        | ({"identity": account} if (account := template.service_account(settings, api.project)) else {}),
    )


async def _open_firewall(api: Compute, order: Order, machines: Sequence[Machine], reporter: Reporter) -> None:
    reporter.waiting("waiting for GCP to add firewall rules")
    rules, details = firewall(api, order.name, machines), machines[0].details
    try:
        await rules.let_in_ssh(details["network"], public=details["address"] == "public")
        if len(machines) > 1:
            await rules.join_peers(details["network"])
    except Denied as error:
        # As bad credentials, it would make the launch wait while its machines are billed.
        if order.resources.ports and order.allow_from:
            raise BadRequest(f"Cannot open `ports`: {error.message}", fix=error.fix, scope=Scope.PROVIDER) from None
        reporter.note(f"warning: no firewall rule was made, so the VPC's own have to let SSH in. {error.message}")
