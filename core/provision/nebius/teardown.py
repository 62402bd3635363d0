"""Removes what was made for an order, which is found by its labels and needs no record."""

import contextlib
from collections.abc import Sequence
from typing import Any

from nebius.api.nebius.compute import v1 as compute

from core.provision.base import clearing, tags
from core.provision.base.errors import Denied, Missing
from core.provision.contract import Machine, Order, Reporter
from core.provision.nebius import instances, network, projects, spot_price
from core.provision.nebius.api import Api
from skytui.model.errors import BadCredentials, Offline, ProviderError


async def terminate(api: Api, order: Order, machines: Sequence[Machine], reporter: Reporter) -> None:
    reporter.waiting("waiting for Nebius to delete the machines", api.context.settings.provision.provider_timeout)
    if machines:
        await _clear(api, machines[0].details["project"], order, machines, reporter)
    else:
        # A launch that could not use the region has made nothing there, and has to be free to try the next.
        with contextlib.suppress(projects.NoProject, Denied, Missing):
            await _clear(api, await projects.project_in(api, order.offer.region or ""), order, (), reporter)


async def remove_fittings(api: Api, project: str, order_name: str, *, may_be_spot: bool = True) -> None:
    """What costs nothing, and can go only after the last machine."""
    with contextlib.suppress(Missing):
        cluster = await api.named(api.gpu_clusters, project, order_name)
        if cluster.metadata.labels.get(tags.MADE_FOR) == order_name:
            await api.delete(api.gpu_clusters, compute.DeleteGpuClusterRequest(id=cluster.metadata.id))
    if may_be_spot:
        await spot_price.remove_policy(api, project, order_name)
    await network.remove_group(api, project, order_name)


def is_loose(disk: compute.Disk) -> bool:
    return not (disk.status.managed_by or disk.status.read_write_attachment or disk.status.read_only_attachments)


async def _clear(api: Api, project: str, order: Order, machines: Sequence[Machine], reporter: Reporter) -> None:
    names = {order.node_id(rank) for rank in range(order.num_nodes)}

    def is_ours(resource: Any) -> bool:
        return resource.metadata.name in names and resource.metadata.labels.get(tags.HOME) == order.home_id

    async def find() -> set[str]:
        ids = {instance.metadata.id for instance in await instances.in_project(api, project) if is_ours(instance)}
        return ids | {machine.provider_id for machine in machines if machine.provider_id}

    async def end(instance_id: str) -> None:
        await api.delete(api.instances, compute.DeleteInstanceRequest(id=instance_id))

    async def has_ended(instance_id: str) -> bool:
        return True  # `end` has waited for that.

    async def release() -> bool:
        # A disk goes with its machine, unless someone has changed that.
        for disk in await api.all(api.disks.list, compute.ListDisksRequest(parent_id=project)):
            if is_ours(disk) and is_loose(disk):
                await api.delete(api.disks, compute.DeleteDiskRequest(id=disk.metadata.id))
        try:
            await remove_fittings(api, project, order.name, may_be_spot=order.offer.spot)
        except (BadCredentials, Offline):
            raise
        except ProviderError:  # Nebius has no code of its own for something that is in use.
            return False
        return True

    calls = clearing.Calls(find, end, has_ended, release)
    await clearing.clear(api.context, (), reporter, calls, f"the security group of {order.name}")
