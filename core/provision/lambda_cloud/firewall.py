"""Gives each cluster a firewall ruleset. The account's own rules are only ever read."""

import contextlib
from collections.abc import Sequence

import msgspec

from core.provision.base.errors import Missing
from core.provision.base.retry import retrying
from core.provision.contract import Order, Reporter
from core.provision.lambda_cloud.api import Api, InUse, Rule, Ruleset
from core.provision.port_policy import PortRules
from skytui import port_ranges
from skytui.backoff import Backoff
from skytui.model.errors import BadRequest, NoQuota
from skytui.model.resources import EVERYONE, Opening

_SSH = 22
_PREFIX = "skytui-"


def applies(region: str | None) -> bool:
    return region != "us-south-1"


async def ensure(api: Api, order: Order, reporter: Reporter) -> list[str]:
    """Return the rulesets to launch with. One is made even without ports, since it cannot be attached later."""
    if not applies(order.offer.region):
        return []
    # Lambda answers a conflict with the advice to try again. Each try first looks for what the last one made.
    return await retrying(lambda: _find_or_make(api, order, reporter), True, Backoff(1, patience=8))


async def _find_or_make(api: Api, order: Order, reporter: Reporter) -> list[str]:
    if found := await find(api, order.name):
        return found[:1]
    body = {"name": _PREFIX + order.name, "region": order.offer.region, "rules": _rules(await _account_rules(api), ())}
    try:
        return [(await api.call("POST", "/firewall-rulesets", Ruleset, body, repeatable=False)).id]
    except NoQuota:
        if order.resources.ports and order.allow_from:
            raise
        reporter.note("warning: the account is at its limit of firewall rulesets, so ports can only be forwarded")
        return []


async def open_ports(api: Api, order: Order, rules: PortRules, reporter: Reporter) -> None:
    if not applies(order.offer.region):
        return
    found, theirs = await find(api, order.name), await _account_rules(api)
    ports = port_ranges.numbers(rules.declared)
    if wider := sorted({rule.source_network for rule in theirs if any(_admits(rule, port) for port in ports)}):
        reporter.note(f"warning: your Lambda account's own firewall rules also let {', '.join(wider)} reach `ports`.")
    if rules.openings and not found:
        raise BadRequest(
            f"Cluster {order.cluster} has no firewall ruleset, and Lambda attaches one only at launch.",
            fix="Launch a new cluster with these ports.",
        )
    for ruleset in found:
        await api.call("PATCH", f"/firewall-rulesets/{ruleset}", Ruleset, {"rules": _rules(theirs, rules.openings)})


async def remove_if_unused(api: Api, order_name: str) -> bool:
    try:
        for ruleset in await find(api, order_name):
            with contextlib.suppress(Missing):
                await api.call("DELETE", f"/firewall-rulesets/{ruleset}", object)
    except InUse:
        return False
    return True


async def find(api: Api, order_name: str) -> list[str]:
    return [each.id for each in await api.get("/firewall-rulesets", list[Ruleset]) if each.name == _PREFIX + order_name]


async def _account_rules(api: Api) -> list[Rule]:
    return await api.get("/firewall-rules", list[Rule])


def _rules(theirs: Sequence[Rule], openings: Sequence[Opening]) -> object:
    """An account that lets in SSH only from some networks keeps it that way."""
    ssh_sources = [rule.source_network for rule in theirs if _admits(rule, _SSH)] or [EVERYONE]
    rules = [Rule("tcp", source, "SSH for skytui", (_SSH, _SSH)) for source in dict.fromkeys(ssh_sources)]
    rules += [
        Rule("tcp", source, "A port of the task", port_ranges.ends(port))
        for opening in openings
        for port in opening.ports
        for source in opening.sources
    ]
    return msgspec.to_builtins(rules)


def _admits(rule: Rule, port: int) -> bool:
    first, last = rule.port_range or (0, 0)
    return rule.protocol in ("tcp", "all") and first <= port <= last
