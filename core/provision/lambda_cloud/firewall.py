"""A firewall ruleset for each cluster. The account's own rules are only ever read."""

import contextlib
from collections.abc import Sequence

import msgspec

from core.provision import port_ranges
from core.provision.contract import Order, Reporter
from core.provision.lambda_cloud.api import Api, InUse
from core.provision.lambda_cloud.replies import Rule, Ruleset
from core.provision.refusals import Missing
from skytui.model.errors import BadRequest, NoQuota

_ANYWHERE = "0.0.0.0/0"
_SSH = 22
_PREFIX = "skytui-"


def applies(region: str | None) -> bool:
    return region != "us-south-1"


async def ensure(api: Api, order: Order, reporter: Reporter) -> list[str]:
    """The rulesets to launch with. One can be attached only then, so it is made even if there are no ports yet."""
    if not applies(order.offer.region):
        return []
    if found := await _find(api, order.name):
        return found[:1]
    body = {
        "name": _PREFIX + order.name,
        "region": order.offer.region,
        "rules": await _rules(api, order.resources.ports),
    }
    try:
        return [(await api.call("POST", "/firewall-rulesets", Ruleset, body, repeatable=False)).id]
    except NoQuota:
        if order.resources.ports:
            raise
        reporter.note("warning: the account has no room for another firewall ruleset, so no port can be opened later")
        return []


async def open_ports(api: Api, order: Order, ports: Sequence[str]) -> None:
    if not applies(order.offer.region):
        return
    found = await _find(api, order.name)
    if not found:
        raise BadRequest(
            f"Cluster {order.cluster} has no firewall ruleset, and Lambda attaches one only at launch.",
            fix="Launch a new cluster with these ports.",
        )
    for ruleset in found:
        await api.call("PATCH", f"/firewall-rulesets/{ruleset}", Ruleset, {"rules": await _rules(api, ports)})


async def remove_if_unused(api: Api, order_name: str) -> bool:
    try:
        for ruleset in await _find(api, order_name):
            with contextlib.suppress(Missing):
                await api.call("DELETE", f"/firewall-rulesets/{ruleset}", object)
    except InUse:
        return False
    return True


async def _find(api: Api, order_name: str) -> list[str]:
    return [each.id for each in await api.get("/firewall-rulesets", list[Ruleset]) if each.name == _PREFIX + order_name]


async def _rules(api: Api, ports: Sequence[str]) -> object:
    """An account that lets in SSH only from some networks keeps it that way."""
    theirs = [rule.source_network for rule in await api.get("/firewall-rules", list[Rule]) if _admits_ssh(rule)]
    rules = [Rule("tcp", source, "SSH for skytui", (_SSH, _SSH)) for source in dict.fromkeys(theirs or [_ANYWHERE])]
    rules += [Rule("tcp", _ANYWHERE, "A port of the task", port_ranges.ends(port)) for port in ports]
    return msgspec.to_builtins(rules)


def _admits_ssh(rule: Rule) -> bool:
    first, last = rule.port_range or (0, 0)
    return rule.protocol in ("tcp", "all") and first <= _SSH <= last
