"""A cluster's security group. Each has its own, so that launches share nothing and ports open for one alone."""

from typing import NamedTuple

from core.provision.aws import marks
from core.provision.aws.api import Api, Record, tagging, tags_of
from core.provision.aws.refusals import FORBIDDEN
from core.provision.base import tags
from core.provision.base.rented import polls
from core.provision.contract import Order
from core.provision.port_policy import PortRules
from core.remote.concurrency import each
from skytui import port_ranges
from skytui.model.cloud_settings.aws import for_cluster
from skytui.model.errors import BadRequest, Scope
from skytui.model.resources import EVERYONE

_LAGGING = "InvalidGroup.NotFound"
_DUPLICATE = "InvalidGroup.Duplicate"
_OURS = "skytui: a port of the task"


class _Rule(NamedTuple):
    first: int
    last: int
    source: str

    def permission(self, **details: str) -> Record:
        sources = [{"CidrIp": self.source, **details}]
        return {"IpProtocol": "tcp", "FromPort": self.first, "ToPort": self.last, "IpRanges": sources}


_SSH = _Rule(22, 22, EVERYONE)


async def group_for(api: Api, order: Order, vpc_id: str, *, efa: bool) -> str:
    """The user's own group is used as it is."""
    if name := for_cluster(api.context.settings.aws.security_group_name, order.cluster):
        return await _users_group(api, name, vpc_id)
    group = {"GroupName": f"skytui-{order.name}", "Description": f"The skytui cluster {order.name}", "VpcId": vpc_id}
    marked = tagging(marks.on(order, api.context), "security-group")
    refused = await api.attempt(
        "ec2:CreateSecurityGroup", unless=[_DUPLICATE, *FORBIDDEN], **group, TagSpecifications=marked
    )
    if refused in FORBIDDEN:  # Some policies let only instances be tagged.
        await api.attempt("ec2:CreateSecurityGroup", unless=[_DUPLICATE], **group)
    async for _ in polls(api.context, "AWS to list the security group"):  # Or a teardown might not find it.
        if groups := await own_groups(api, order.name, order.home_id):
            break
    group_id: str = groups[0]["GroupId"]
    among_nodes = {"IpProtocol": "-1", "UserIdGroupPairs": [{"GroupId": group_id}]}
    rules = [_allow(api, "ec2:AuthorizeSecurityGroupIngress", group_id, _SSH.permission())]
    if order.num_nodes > 1 or efa:
        rules.append(_allow(api, "ec2:AuthorizeSecurityGroupIngress", group_id, among_nodes))
    if efa:  # Its traffic has no IP address, so the rule that lets everything out does not cover it.
        rules.append(_allow(api, "ec2:AuthorizeSecurityGroupEgress", group_id, among_nodes))
    await each(rules)
    return group_id


async def open_ports(api: Api, order: Order, rules: PortRules) -> None:
    """Each rule has a call of its own, since one that exists already would fail all the others."""
    groups = await own_groups(api, order.name, order.home_id)
    if not groups and not for_cluster(api.context.settings.aws.security_group_name, order.cluster):
        raise BadRequest(f"Cluster {order.cluster} is in a security group that skytui did not make.")
    wanted = {
        _Rule(*port_ranges.ends(port), source)
        for opening in rules.openings
        for port in opening.ports
        for source in opening.sources
    }
    for group in groups:
        group_id, present = group["GroupId"], _port_rules(group, rules)
        await each(
            api.attempt(
                "ec2:RevokeSecurityGroupIngress",
                unless=["InvalidPermission.NotFound"],
                GroupId=group_id,
                IpPermissions=[rule.permission()],
            )
            for rule in present - wanted
        )
        await each(
            _allow(api, "ec2:AuthorizeSecurityGroupIngress", group_id, rule.permission(Description=_OURS))
            for rule in wanted - present
        )


def _port_rules(group: Record, rules: PortRules) -> set[_Rule]:
    """Leave out the rules that the user has added. Those of 0.2.0 have no description, and are open to everyone."""
    unmarked = {_Rule(*port_ranges.ends(port), EVERYONE) for port in rules.declared}
    found = {
        _Rule(permission["FromPort"], permission["ToPort"], source["CidrIp"]): source.get("Description")
        for permission in group.get("IpPermissions", ())
        if permission["IpProtocol"] == "tcp"
        for source in permission.get("IpRanges", ())
    }
    return {rule for rule, text in found.items() if text == _OURS or (not text and rule in unmarked)} - {_SSH}


async def own_groups(api: Api, made_for: str, home_id: str) -> list[Record]:
    """Look by name, which has the order's random token in it, since a policy may have forbidden the tags."""
    named = await api.listing("ec2:DescribeSecurityGroups", "SecurityGroups", {"group-name": [f"skytui-{made_for}"]})
    return [group for group in named if tags_of(group).get(tags.HOME, home_id) == home_id]


async def _users_group(api: Api, name: str, vpc_id: str) -> str:
    where = {"group-name": [name], "vpc-id": [vpc_id]}
    if groups := await api.listing("ec2:DescribeSecurityGroups", "SecurityGroups", where):
        return str(groups[0]["GroupId"])
    fix = "Create it with a rule for SSH, or remove aws.security_group_name."
    raise BadRequest(f"{vpc_id} in {api.region} has no security group {name}.", fix=fix, scope=Scope.REGION)


async def _allow(api: Api, action: str, group_id: str, rule: Record) -> None:
    expected = ["InvalidPermission.Duplicate", _LAGGING]
    async for _ in polls(api.context, "AWS to know the security group"):
        if await api.attempt(action, unless=expected, GroupId=group_id, IpPermissions=[rule]) != _LAGGING:
            return
