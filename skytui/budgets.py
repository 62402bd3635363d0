"""Works out what is left of a budget and when it runs out, and puts that into words."""

from typing import NamedTuple

from skytui import display
from skytui.model.cluster import Cluster, Enforcer
from skytui.model.resources import Budget

_BY = {
    "node": "the nodes",
    "provider": "the provider",
    "node, then engine": "the nodes, which stop; their disks are billed until the engine deletes them",
    "engine": "the engine, and only while it runs",
    None: "the engine, until the nodes have been told",
}


class End(NamedTuple):
    at: float
    reason: str


def limits(budget: Budget) -> list[str]:
    cost, duration = budget.max_cost, budget.max_duration
    return [*([display.money(cost)] if cost else []), *([_span(duration)] if duration else [])]


def reason(limit: str) -> str:
    return f"its budget of {limit} is used up"


def perhaps_used_up(budget: Budget) -> str:
    return f"its budget of {limits(budget)[0]} may be used up, as the spot price can have risen"


def first_end(budget: Budget, start: float, hourly: float, spent: float = 0, uptime: float = 0) -> End | None:
    """Return when and why the budget ends for machines that run from `start`, or None if it never does."""
    ends = []
    if budget.max_cost and hourly:
        ends.append(End(start + (budget.max_cost - spent) / hourly * 3600, reason(limits(budget)[0])))
    if budget.max_duration:
        ends.append(End(start + budget.max_duration - uptime, reason(limits(budget)[-1])))
    return min(ends, default=None)


def used_up(budget: Budget, spent: float, uptime: float) -> str | None:
    if budget.max_cost and spent >= budget.max_cost:
        return reason(limits(budget)[0])
    return reason(limits(budget)[-1]) if budget.max_duration and uptime >= budget.max_duration else None


def usage(cluster: Cluster, now: float) -> tuple[float, float]:
    """Return the cost and the uptime that count against the cluster's budget."""
    since = cluster.budget.since if cluster.budget else 0
    return cluster.cost(since, now), cluster.uptime(since, now)


def exhausted(cluster: Cluster, now: float) -> str | None:
    return used_up(cluster.budget, *usage(cluster, now)) if cluster.budget else None


def deadline(cluster: Cluster, now: float) -> End | None:
    """Return when the cluster's budget ends, which may be past, or None unless its machines run."""
    if not cluster.budget or not any(period.end is None and not period.stopped for period in cluster.periods):
        return None
    end = first_end(cluster.budget, now, cluster.cost_per_hour, *usage(cluster, now))
    if end and cluster.budget.safe_until and cluster.budget.safe_until < end.at - 1:
        end = End(cluster.budget.safe_until, perhaps_used_up(cluster.budget))
    return end and End(max(end.at, cluster.budget.extended_until), end.reason)


def tears_down(cluster: Cluster) -> bool:
    return cluster.autostop.down if cluster.autostop else not cluster.can_stop


def left(cluster: Cluster, now: float) -> tuple[float | None, float | None]:
    """Return the USD and the seconds that are left. Each is None if it has no limit."""
    budget, (spent, uptime) = cluster.budget or Budget(), usage(cluster, now)
    cost, duration = budget.max_cost, budget.max_duration
    return cost and max(0.0, cost - spent), duration and max(0.0, duration - uptime)


def brief(cluster: Cluster, now: float) -> str:
    """Return text for a column: `$3.20, 2h left`, `used up`, or nothing."""
    if not cluster.budget:
        return ""
    if exhausted(cluster, now):
        return "used up"
    (usd, seconds), end = left(cluster, now), deadline(cluster, now)
    seconds = end.at - now if end else seconds
    text = ", ".join([*([display.money(usd)] if usd else []), *([display.age(seconds)] if seconds else [])])
    return f"{text} left (engine)" if cluster.budget.enforcer == "engine" else f"{text} left"


def in_full(cluster: Cluster, now: float) -> str:
    if not (budget := cluster.budget):
        return ""
    if used := exhausted(cluster, now):
        return f"{used.capitalize()}."
    (usd, seconds), end = left(cluster, now), deadline(cluster, now)
    rests = [*([display.money(usd)] if usd else []), *([display.duration(seconds)] if seconds else [])]
    text = " and ".join(f"{rest} of {limit}" for rest, limit in zip(rests, limits(budget), strict=True))
    when = f"in {display.duration(end.at - now)}" if end else "when it is used up"
    return f"{text} left. {_outcome(when, tears_down(cluster), budget.enforcer)}"


def forecast(budget: Budget, hourly: float, *, down: bool, enforcer: Enforcer) -> str:
    """Describe how a new budget would end, or return "" if it never would."""
    if not (end := first_end(budget, 0, hourly)):
        return ""
    when = f"after {'about ' * (end.at != budget.max_duration)}{_span(end.at)}"
    return f"{' or '.join(limits(budget))}. {_outcome(when, down, enforcer)}"


def _outcome(when: str, down: bool, enforcer: Enforcer | None) -> str:
    return f"{'Torn down' if down else 'Stopped'} {when}, by {_BY[enforcer]}."


def _span(seconds: float) -> str:
    return display.duration(seconds) if seconds % 60 else display.minutes(seconds / 60)
