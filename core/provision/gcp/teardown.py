"""Removes what was made for an order, which is found by its labels and needs no record."""

import contextlib
from collections.abc import Sequence

from core.provision.base import tags
from core.provision.base.errors import Denied, Missing
from core.provision.contract import Machine, Order, ProviderContext, Reporter
from core.provision.gcp import creation, instances
from core.provision.gcp.api import Compute, relative
from core.provision.gcp.errors import Closed, Json
from core.remote.concurrency import each


async def terminate(context: ProviderContext, order: Order, machines: Sequence[Machine], reporter: Reporter) -> None:
    api, zone = instances.api_for(context, machines), order.offer.zone or ""
    if not machines or not all(machine.provider_id for machine in machines):
        try:
            await _let_creation_end(api, order, reporter)
        except Closed:
            if machines:
                raise
            return  # Nothing was made there, and the launch has to be free to try elsewhere.
    reporter.waiting("waiting for GCP to delete the machines", context.settings.provision.provider_timeout)
    labelled = await made_for(api, zone, "instances", order.home_id, order.name)
    names = {instance["name"] for instance in labelled}
    rest = (
        await instances.find(context, [machine for machine in machines if machine.id not in names]) if machines else []
    )
    paths = [relative(instance["selfLink"]) for instance in (*labelled, *filter(None, rest))]
    await each((delete(api, path) for path in paths), finish_all=True)
    # A disk goes with its machine, unless someone has switched that off or taken it for another.
    disks = await made_for(api, zone, "disks", order.home_id, order.name)
    await each(delete(api, relative(disk["selfLink"])) for disk in disks if not disk.get("users"))
    await creation.firewall(api, order.name, machines).remove()


async def made_for(api: Compute, zone: str, collection: str, home_id: str, order_name: str) -> list[Json]:
    ours = f'(labels.{tags.HOME} = "{home_id}") (labels.{tags.MADE_FOR} = "{order_name}")'
    found = await api.items(api.path("zones", zone, collection), filter=ours)
    # A copy that someone has made of one has its labels too, but not its name.
    return [item for item in found if item["name"].rpartition("-")[0] == order_name]


async def delete(api: Compute, path: str) -> None:
    with contextlib.suppress(Missing):
        await api.change("DELETE", path)


async def _let_creation_end(api: Compute, order: Order, reporter: Reporter) -> None:
    """It cannot be cancelled, and may yet bring machines that no listing shows."""
    path = api.path("zones", order.offer.zone or "", "operations")
    with contextlib.suppress(Denied):
        for operation in await api.items(path, filter=f'clientOperationId = "{creation.request_id(order)}"'):
            await api.outcome(operation, "GCP to finish creating the machines", reporter)
