"""Works out who may reach a task's ports, and describes that for the plan."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from core.provision.capabilities import OpensPorts
from core.provision.contract import Provider, ProviderContext
from core.provision.port_policy import PortPolicy
from core.provision.registry import provider_for
from skytui import port_ranges
from skytui.model.cluster import Cluster
from skytui.model.offer import Offer
from skytui.model.requests import LaunchRequest
from skytui.model.resources import EVERYONE, Opening

_NO_PORTS = "--allow-from has no effect, since there are no `ports`."


class Access(NamedTuple):
    """A cluster's ports, and those of them that others than the user may reach."""

    ports: tuple[str, ...]
    shared: tuple[Opening, ...]


class Preview(NamedTuple):
    lines: tuple[str, ...] = ()  # The first is about the first offer.
    warnings: tuple[str, ...] = ()
    objection: str | None = None  # Why a cluster that exists cannot have the ports as they are asked for.


def policy_of(provider: Provider, region: str | None, cluster: str) -> PortPolicy:
    if isinstance(provider, OpensPorts):
        return provider.port_policy(region, cluster)
    local = provider.traits.one_machine
    audience = f"whoever can reach {'the machine' if local else 'the host'}"
    return PortPolicy(control="none", audience=audience, same_machine=local)


def sources(
    flag: tuple[str, ...] | None, context: ProviderContext, provider: Provider, policy: PortPolicy
) -> tuple[str, ...]:
    """Return the networks that are let in besides the user, as far as the provider can honour them."""
    if not isinstance(provider, OpensPorts):
        return ()
    asked = context.settings.ports.allow_from if flag is None else flag
    by_config = (EVERYONE,) if policy.shared_by_config and flag is None else ()
    if policy.control == "switch":
        return (EVERYONE,) if EVERYONE in asked else by_config
    return tuple(each for each in asked or by_config if policy.ipv6 or ":" not in each)


def objection(flag: tuple[str, ...] | None, ports: Sequence[str], policy: PortPolicy) -> str | None:
    if flag and ports and policy.control == "switch" and EVERYONE not in flag:
        return (
            f"it cannot limit who reaches a port, so --allow-from takes only {EVERYONE}, which lets in "
            f"{policy.audience}; without that flag the ports are forwarded to you"
        )
    return None


def changed(cluster: Cluster, named: Sequence[str], allowed: tuple[str, ...], policy: PortPolicy) -> Access:
    """Return the cluster's access once the `named` ports are open to `allowed`. Its other ports stay as they are."""
    ports = tuple(dict.fromkeys((*cluster.ports, *named)))
    if policy.fixed:
        return Access(ports, cluster.shared)
    by_sources = {opening.sources: port_ranges.without(opening.ports, named) for opening in cluster.shared}
    if allowed:
        by_sources[allowed] = port_ranges.merged((*by_sources.get(allowed, ()), *named))
    return Access(ports, tuple(Opening(its, networks) for networks, its in by_sources.items() if its))


def private(access: Access) -> tuple[str, ...]:
    return port_ranges.without(access.ports, [port for opening in access.shared for port in opening.ports])


def describe(access: Access, policy: PortPolicy, user: str) -> str:
    """Say who can reach each port. `user` names the user's address, and is empty if ports are forwarded to them."""
    if policy.control == "none":
        return f"{_named(access.ports)} open to {policy.audience}" if access.ports else ""
    parts = [
        f"{_named(opening.ports)} open to "
        + (policy.audience if EVERYONE in opening.sources else ", ".join(filter(None, (*opening.sources, user))))
        for opening in access.shared
    ]
    if rest := private(access):
        parts.append(f"{_named(rest)} " + (f"open only to {user}" if user else "forwarded only to you"))
    return "; ".join(parts)


def of_new(
    request: LaunchRequest, choices: Iterable[tuple[Offer, tuple[str, ...]]], context: ProviderContext
) -> Preview:
    """Preview the ports of a new cluster. Each choice is an offer with the ports of the alternative that it meets."""
    flag, clouds, warnings = request.task.allow_from, dict[str, dict[str, None]](), list[str]()
    for cloud, region, ports in dict.fromkeys((offer.cloud, offer.region, ports) for offer, ports in choices if ports):
        provider = provider_for(cloud, context)
        policy = policy_of(provider, region, request.cluster or "")
        allowed = sources(flag, context, provider, policy)
        access = Access(ports, (Opening(ports, allowed),) if allowed else ())
        user = "" if policy.forwarded or context.caller.remote else "your address"
        clouds.setdefault(describe(access, policy, user), {})[cloud] = None
        warnings += _warnings(flag, cloud, policy)
    if flag and not any(each.ports for each in request.task.resources):
        warnings.append(_NO_PORTS)
    lines = [f"{text} on {', '.join(its)}" for text, its in clouds.items()] if len(clouds) > 1 else clouds
    return Preview(tuple(lines), tuple(warnings))


def of_existing(
    flag: tuple[str, ...] | None, ports: Sequence[str], cluster: Cluster, context: ProviderContext, provider: Provider
) -> Preview:
    assert cluster.offer
    policy = policy_of(provider, cluster.offer.region, cluster.name)
    named = ports or (() if flag is None else cluster.ports)
    access = changed(cluster, named, sources(flag, context, provider, policy), policy)
    if not access.ports:
        return Preview(warnings=(_NO_PORTS,) if flag else ())
    user = "" if policy.forwarded or context.caller.remote else "your address"
    refusal = objection(flag, named, policy)
    named_public = port_ranges.without(named, private(access))
    if policy.fixed and flag == () and named_public:
        refusal = f"its {_named(named_public)} can be closed only by tearing it down"
    elif policy.fixed and flag and port_ranges.without(named, named_public):
        refusal = "it opens ports to others only when a cluster is made; without --allow-from they are forwarded to you"
    elif policy.one_audience and len(access.shared) > 1:
        refusal = "all of its shared ports are open to the same networks, so name them all with --allow-from"
    return Preview((describe(access, policy, user),), tuple(_warnings(flag, cluster.offer.cloud, policy)), refusal)


def _warnings(flag: tuple[str, ...] | None, cloud: str, policy: PortPolicy) -> list[str]:
    if flag and policy.control == "none":
        return [f"--allow-from limits nothing on {cloud}, where skytui manages no firewall for this cluster."]
    if policy.control == "firewall" and not policy.ipv6 and any(":" in each for each in flag or ()):
        return [f"The IPv6 blocks of --allow-from have no effect on {cloud}, where nodes are reached by IPv4."]
    return []


def _named(ports: Sequence[str]) -> str:
    return f"port{'s' * (len(ports) > 1 or '-' in ports[0])} {', '.join(ports)}"
