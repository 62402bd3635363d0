"""Finds the instances and filesystems of all skytui homes in the account, and removes single ones."""

from core.provision.base import create_once, tags
from core.provision.capabilities import Remains
from core.provision.contract import Order
from core.provision.lambda_cloud import filesystems, firewall, instances
from core.provision.lambda_cloud.api import Api
from core.provision.lambda_cloud.replies import SshKey
from skytui.model.infra import CloudResource, ResourceListing


async def list_resources(api: Api) -> ResourceListing:
    machines = [
        CloudResource(
            cloud="lambda",
            region=found.region.name,
            kind="machine",
            id=found.id,
            name=found.name or found.id,
            detail=f"{found.instance_type.name}, {found.status}",
            hourly=found.instance_type.price,
            **tags.provenance(found.marks),
        )
        for found in await instances.listing(api)
        if tags.HOME in found.marks and found.status not in ("terminated", "preempted")
    ]
    volumes = [
        CloudResource(
            cloud="lambda",
            region=found.region.name,
            kind="volume",
            id=found.id,
            name=found.name,
            detail=f"filesystem, {(found.bytes_used or 0) / 2**30:.0f} GiB used",
            hourly=filesystems.hourly(found),
            **provenance,
        )
        for found in await filesystems.listing(api)
        if (provenance := create_once.volume_provenance(found.name))
    ]
    return ResourceListing(resources=(*machines, *volumes))


async def remains(api: Api, order: Order) -> Remains:
    has_key = any(key.name.startswith(f"skytui-{order.home_id}-") for key in await api.get("/ssh-keys", list[SshKey]))
    rulesets = await firewall.find(api, order.name)
    return Remains(["a firewall ruleset"] * len(rulesets), ["skytui's public SSH key"] * has_key)


async def delete_resource(api: Api, resource: CloudResource) -> None:
    if resource.kind == "volume":
        await filesystems.delete_by_id(api, resource.id)
        return
    await instances.terminate(api, resource.id)
    await instances.await_end(api, resource.id)
    await firewall.remove_if_unused(api, resource.made_for)
