"""What `network_tier: best` needs: EFA interfaces, a placement group, and Elastic IPs where there are several."""

from collections.abc import Sequence

from core.provision.aws import marks
from core.provision.aws.api import Api, Record, tagging
from core.provision.base.rented import polls
from core.provision.contract import Order


def interface_kinds(hardware: Record) -> list[str]:
    """One for each network card that is used. Empty if the instance type has no EFA."""
    network = hardware.get("NetworkInfo", {})
    if not network.get("EfaSupported"):
        return []
    count = network.get("EfaInfo", {}).get("MaximumEfaInterfaces", 1)
    if count > 1 and network.get("MaximumNetworkCards", 1) > count:  # Then the first card has no EFA.
        return ["interface", *["efa-only"] * count]
    return ["efa", *["efa-only"] * (count - 1)]


async def placement_group(api: Api, order: Order) -> str:
    name = f"skytui-{order.name}"
    await api.attempt(
        "ec2:CreatePlacementGroup",
        unless=["InvalidPlacementGroup.Duplicate"],
        GroupName=name,
        Strategy="cluster",
        TagSpecifications=tagging(marks.on(order, api.context), "placement-group"),
    )
    async for _ in polls(api.context, "the placement group"):
        if any(group["State"] == "available" for group in await own_placement_groups(api, order.name, order.home_id)):
            break
    return name


async def own_placement_groups(api: Api, made_for: str, home_id: str) -> list[Record]:
    return await api.listing("ec2:DescribePlacementGroups", "PlacementGroups", marks.made_for(made_for, home_id))


async def own_addresses(api: Api, made_for: str, home_id: str) -> list[Record]:
    return await api.listing("ec2:DescribeAddresses", "Addresses", marks.made_for(made_for, home_id))


async def allocate_addresses(api: Api, order: Order) -> None:
    """AWS gives no public address to a machine with several interfaces. Their quota is small, so they come first."""
    marked = tagging(marks.on(order, api.context), "elastic-ip")
    for count in range(len(await own_addresses(api, order.name, order.home_id)), order.num_nodes):
        await api.call("ec2:AllocateAddress", repeatable=False, Domain="vpc", TagSpecifications=marked)
        async for _ in polls(api.context, "AWS to list the Elastic IP"):  # Or a teardown might not find it.
            if len(await own_addresses(api, order.name, order.home_id)) > count:
                break


async def associate_addresses(api: Api, order: Order, instances: Sequence[Record]) -> None:
    """Any that are left over come from a call that got no answer."""
    addresses = await own_addresses(api, order.name, order.home_id)
    taken = {address.get("NetworkInterfaceId") for address in addresses}
    free = sorted(address["AllocationId"] for address in addresses if not address.get("AssociationId"))
    for interface in (_primary_interface(instance) for instance in instances):
        if interface not in taken and free:
            await api.call("ec2:AssociateAddress", AllocationId=free.pop(0), NetworkInterfaceId=interface)
    for allocation in free:
        await api.attempt("ec2:ReleaseAddress", unless=["InvalidAllocationID.NotFound"], AllocationId=allocation)


def _primary_interface(instance: Record) -> str:
    first = min(instance["NetworkInterfaces"], key=lambda interface: interface["Attachment"]["DeviceIndex"])
    return str(first["NetworkInterfaceId"])
