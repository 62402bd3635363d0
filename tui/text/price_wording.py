"""Puts a plan's prices into words, the same in the commands and the app."""

from skytui import display
from skytui.model.offer import Plan

_MOST_LISTED = 4


def ceilings(plan: Plan) -> str:
    """Return `$1.12`, or `$0.40 for spot and $1.12 for on-demand`. It is empty if nothing would be paid for."""
    used = [each for each in plan.ceilings if each.in_use]
    if len({each.hourly for each in used}) <= 1:
        return display.money(used[0].hourly) if used else ""
    mixed = len({each.spot for each in used}) > 1
    named = len({(each.spot, each.label) for each in used}) <= _MOST_LISTED
    highest: dict[str, float] = {}
    for each in used:
        name = " ".join(filter(None, (each.label * named, ("spot" if each.spot else "on-demand") * mixed)))
        highest[name] = max(each.hourly, highest.get(name, 0))
    *others, last = (display.money(hourly) + f" for {name}" * bool(name) for name, hourly in highest.items())
    return f"{', '.join(others)} and {last}" if others else last


def rate(plan: Plan) -> str:
    """Return a clause such as `at $0.56 an hour (on failover, up to $1.12)`. It is empty for a plan that is free."""
    if not (most := ceilings(plan)):
        return f"at {display.money(plan.hourly)} an hour" if plan.hourly else ""
    if not plan.offers:
        return f"at an hourly price of up to {most}"
    first = f"at {display.money(plan.hourly)} an hour" if plan.hourly else "at no cost"
    return f"{first} (on failover, up to {most})"


def failover(plan: Plan, setting: str = "--max-hourly-cost") -> str:
    """Return a sentence about the ceilings and what they leave out, for below the list of offers."""
    matters = plan.offers or plan.over_ceiling or any(each.busy for each in plan.ruled_out)
    if not (matters and (most := ceilings(plan))):
        return ""
    left_out = f" That leaves out {display.counted(plan.over_ceiling, 'offer')}; {setting} sets another ceiling."
    return f"Hourly ceiling on failover: {most}." + left_out * bool(plan.over_ceiling)
