"""The subnet that a cluster goes into. skytui makes and changes no VPC."""

from core.provision.aws.api import Api, Record, tags_of
from skytui.model.errors import BadRequest, Scope


async def subnet_in(api: Api, zone: str | None) -> Record:
    """`zone` is a name or an id."""
    settings = api.context.settings.aws
    where = {"state": ["available"]}
    if settings.subnet_names:
        where["tag:Name"] = list(settings.subnet_names)
    vpcs = await _vpcs(api)
    if vpcs:
        where["vpc-id"] = vpcs
    subnets = await api.listing("ec2:DescribeSubnets", "Subnets", where)
    named = f" named {' or '.join(settings.subnet_names)}" if settings.subnet_names else ""
    if not subnets:
        raise BadRequest(f"There is no subnet{named} in {api.region}.", fix="Create one.", scope=Scope.REGION)
    subnets = [each for each in subnets if zone in (None, each["AvailabilityZone"], each["AvailabilityZoneId"])]
    if not subnets:
        raise BadRequest(f"There is no subnet{named} in {zone}.", fix="Create one.", scope=Scope.ZONE)
    if not settings.use_internal_ips:
        subnets = await _public(api, subnets)
    if not subnets:
        fix = "Give one a route to it, or set aws.use_internal_ips."
        raise BadRequest(f"No subnet{named} in {zone} reaches an internet gateway.", fix=fix, scope=Scope.ZONE)

    def rank(subnet: Record) -> tuple[int, bool, int]:
        meant_for_it = subnet.get("MapPublicIpOnLaunch", False) != settings.use_internal_ips
        return (vpcs.index(subnet["VpcId"]) if vpcs else 0, not meant_for_it, -subnet["AvailableIpAddressCount"])

    return min(subnets, key=rank)


async def _vpcs(api: Api) -> list[str]:
    """In order of preference. Empty where the subnets' names alone decide."""
    settings = api.context.settings.aws
    names = [*filter(None, [settings.vpc_name]), *(settings.vpc_names or ())]
    if not names and settings.subnet_names:
        return []
    vpcs = await api.listing("ec2:DescribeVpcs", "Vpcs", {"tag:Name": names} if names else {"is-default": ["true"]})
    if not vpcs:
        which, fix = "default VPC", f"Run `aws ec2 create-default-vpc --region {api.region}`, or set aws.vpc_name."
        if names:
            which, fix = f"VPC named {' or '.join(names)}", "Check aws.vpc_name and aws.vpc_names."
        raise BadRequest(f"There is no {which} in {api.region}.", fix=fix, scope=Scope.REGION)
    found = [tags_of(vpc).get("Name") for vpc in vpcs]
    if twice := next((name for name in names if found.count(name) > 1), None):
        raise BadRequest(f"Several VPCs in {api.region} are named {twice}.", fix="Rename one.", scope=Scope.REGION)
    return [vpcs[found.index(name)]["VpcId"] for name in names if name in found] or [vpcs[0]["VpcId"]]


async def _public(api: Api, subnets: list[Record]) -> list[Record]:
    where = {"vpc-id": sorted({subnet["VpcId"] for subnet in subnets})}
    outward: dict[str, bool] = {}  # By subnet, and by VPC for the subnets that follow its main table.
    for table in await api.listing("ec2:DescribeRouteTables", "RouteTables", where):
        has_gateway = any(map(_leads_out, table["Routes"]))
        for association in table.get("Associations", ()):
            outward[table["VpcId"] if association.get("Main") else association.get("SubnetId", "")] = has_gateway
    return [subnet for subnet in subnets if outward.get(subnet["SubnetId"], outward.get(subnet["VpcId"]))]


def _leads_out(route: Record) -> bool:
    """A route outlives its gateway, as a black hole. One for IPv6 alone is of no use to our addresses."""
    usable = route.get("State") != "blackhole" and not route.get("DestinationIpv6CidrBlock")
    return usable and str(route.get("GatewayId", "")).startswith("igw-")
