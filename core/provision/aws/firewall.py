"""A cluster's security group. Each has its own, so that launches share nothing and ports open for one alone."""

from collections.abc import Sequence

from core.provision import port_ranges
from core.provision.aws import marks
from core.provision.aws.api import Api, Record, tagging
from core.provision.contract import Order
from core.provision.rented import polls
from core.remote.concurrency import each
from skytui.model.cloud_settings.aws import for_cluster
from skytui.model.errors import BadRequest, Scope

_LAGGING = "InvalidGroup.NotFound"


async def group_for(api: Api, order: Order, vpc_id: str, *, efa: bool) -> str:
    """The user's own group is used as it is."""
    if name := for_cluster(api.context.settings.aws.security_group_name, order.cluster):
        return await _users_group(api, name, vpc_id)
    await api.attempt(
        "ec2:CreateSecurityGroup",
        unless=["InvalidGroup.Duplicate"],
        GroupName=f"skytui-{order.name}",
        Description=f"The skytui cluster {order.name}",
        VpcId=vpc_id,
        TagSpecifications=tagging(marks.on(order, api.context), "security-group"),
    )
    async for _ in polls(api.context, "AWS to list the security group"):  # Or a teardown might not find it.
        if groups := await own_groups(api, order.name, order.home_id):
            break
    group_id: str = groups[0]["GroupId"]
    among_nodes = {"IpProtocol": "-1", "UserIdGroupPairs": [{"GroupId": group_id}]}
    rules = [open_ports(api, group_id, ["22", *order.resources.ports])]
    if order.num_nodes > 1 or efa:
        rules.append(_allow(api, "ec2:AuthorizeSecurityGroupIngress", group_id, among_nodes))
    if efa:  # Its traffic has no IP address, so the rule that lets everything out does not cover it.
        rules.append(_allow(api, "ec2:AuthorizeSecurityGroupEgress", group_id, among_nodes))
    await each(rules)
    return group_id


async def open_ports(api: Api, group_id: str, ports: Sequence[str]) -> None:
    """A call for each, since one rule that exists already would fail all the others."""
    rules = [_from_anywhere(port) for port in dict.fromkeys(ports)]
    await each(_allow(api, "ec2:AuthorizeSecurityGroupIngress", group_id, rule) for rule in rules)


async def own_groups(api: Api, made_for: str, home_id: str) -> list[Record]:
    return await api.listing("ec2:DescribeSecurityGroups", "SecurityGroups", marks.made_for(made_for, home_id))


async def _users_group(api: Api, name: str, vpc_id: str) -> str:
    where = {"group-name": [name], "vpc-id": [vpc_id]}
    if groups := await api.listing("ec2:DescribeSecurityGroups", "SecurityGroups", where):
        return str(groups[0]["GroupId"])
    fix = "Create it with a rule for SSH, or remove aws.security_group_name."
    raise BadRequest(f"{vpc_id} in {api.region} has no security group {name}.", fix=fix, scope=Scope.REGION)


def _from_anywhere(ports: str) -> Record:
    first, last = port_ranges.ends(ports)
    return {"IpProtocol": "tcp", "FromPort": first, "ToPort": last, "IpRanges": [{"CidrIp": "0.0.0.0/0"}]}


async def _allow(api: Api, action: str, group_id: str, rule: Record) -> None:
    expected = ["InvalidPermission.Duplicate", _LAGGING]
    async for _ in polls(api.context, "AWS to know the security group"):
        if await api.attempt(action, unless=expected, GroupId=group_id, IpPermissions=[rule]) != _LAGGING:
            return
