"""The subnet that a cluster's machines join, and the security group that is theirs alone."""

import contextlib
from collections.abc import Sequence

from nebius.api.nebius.common.v1 import ResourceMetadata
from nebius.api.nebius.vpc import v1 as vpc

from core.provision import port_ranges, tags
from core.provision.contract import Order, Reporter
from core.provision.nebius import hardware
from core.provision.nebius.api import Api
from core.provision.refusals import Missing
from skytui.model.cloud_settings.aws import for_cluster
from skytui.model.errors import BadRequest, Scope


async def choose_subnet(api: Api, project: str, region: str) -> vpc.Subnet:
    wanted, subnets = api.settings.region(region).subnet_id, []
    if wanted:
        with contextlib.suppress(Missing):
            subnets = [await api.read(api.subnets.get, vpc.GetSubnetRequest(id=wanted))]
    else:
        subnets = await api.all(api.subnets.list, vpc.ListSubnetsRequest(parent_id=project))
    if not subnets:
        fix = f"Set nebius.region_configs.{region}.subnet_id to one that exists."
        raise BadRequest(f"The project {project} has no subnet {wanted or 'at all'}.", fix=fix, scope=Scope.REGION)
    return min(subnets, key=lambda subnet: (not subnet.metadata.name.startswith("default"), subnet.metadata.name))


async def security_group(api: Api, order: Order, project: str, subnet: vpc.Subnet, reporter: Reporter) -> str:
    """The network's default group lets everything in, so a cluster gets its own unless the config names one."""
    if name := for_cluster(api.settings.security_group_name, order.cluster):
        try:
            return str((await api.named(api.groups, project, name)).metadata.id)
        except Missing:
            fix = "Create it, or unset nebius.security_group_name."
            raise BadRequest(
                f"The project {project} has no security group {name}.", fix=fix, scope=Scope.REGION
            ) from None
    metadata = ResourceMetadata(parent_id=project, name=f"{order.name}-nodes", labels=tags.of_order(order))
    spec = vpc.SecurityGroupSpec(network_id=subnet.spec.network_id)
    request = vpc.CreateSecurityGroupRequest(metadata=metadata, spec=spec)
    group = await api.create(api.groups, request, "a security group", reporter)
    await _set_rules(api, group, order.resources.ports)
    return group


async def open_ports(api: Api, order: Order, project: str, ports: Sequence[str]) -> None:
    if group := await _own_group(api, project, order.name):
        await _set_rules(api, group, ports)


async def remove_group(api: Api, project: str, order_name: str) -> None:
    if group := await _own_group(api, project, order_name):
        for rule in await api.all(api.rules.list, vpc.ListSecurityRulesRequest(parent_id=group)):
            await api.delete(api.rules, vpc.DeleteSecurityRuleRequest(id=rule.metadata.id))
        await api.delete(api.groups, vpc.DeleteSecurityGroupRequest(id=group))


async def _own_group(api: Api, project: str, order_name: str) -> str | None:
    with contextlib.suppress(Missing):
        metadata = (await api.named(api.groups, project, f"{order_name}-nodes")).metadata
        if metadata.labels.get(tags.MADE_FOR) == order_name:
            return str(metadata.id)
    return None


async def _set_rules(api: Api, group: str, ports: Sequence[str]) -> None:
    """Rules cannot be changed, so more ports are more rules."""
    present = await api.all(api.rules.list, vpc.ListSecurityRulesRequest(parent_id=group))
    names = {rule.metadata.name for rule in present}
    ours = [rule.spec.ingress for rule in present if rule.metadata.name.startswith("tcp-")]
    opened = {port for ingress in ours for port in ingress.destination_ports}
    closed = [port for port in port_ranges.numbers(("22", *ports)) if port not in opened]
    if len(opened) + len(closed) > hardware.MOST_PORTS + 1:
        raise BadRequest(f"A cluster on Nebius can have at most {hardware.MOST_PORTS} ports.", fix="Ask for fewer.")
    allow, anything = vpc.RuleAccessAction.ALLOW, vpc.RuleProtocol.ANY
    peers = vpc.RuleIngress(source_security_group_id=group)
    specs = {
        "out": vpc.SecurityRuleSpec(
            access=allow, protocol=anything, egress=vpc.RuleEgress(destination_cidrs=["0.0.0.0/0"])
        ),
        "peers": vpc.SecurityRuleSpec(access=allow, protocol=anything, ingress=peers),
    }
    for start in range(0, len(closed), hardware.PORTS_PER_RULE):
        ingress = vpc.RuleIngress(
            source_cidrs=["0.0.0.0/0"], destination_ports=closed[start:][: hardware.PORTS_PER_RULE]
        )
        specs[f"tcp-{closed[start]}"] = vpc.SecurityRuleSpec(
            access=allow, protocol=vpc.RuleProtocol.TCP, ingress=ingress
        )
    for name, spec in specs.items():
        if name not in names:
            request = vpc.CreateSecurityRuleRequest(metadata=ResourceMetadata(parent_id=group, name=name), spec=spec)
            await api.create(api.rules, request, "a firewall rule")
