"""Orphans in words, the same in the app and the command."""

from collections.abc import Iterable

from skytui import display
from skytui.model.infra import CloudResource
from skytui.sanitise import one_line

LOSS = "What is on their disks is deleted for good."
IN_USE = "Without its records, machines that are in use are listed too."
MAY_BE_IN_USE = "No record says that it was given up, as after a restored database, so it may be running jobs."


def whole_name(belonging: CloudResource) -> str:
    """Return the name that stands for everything of the same cluster or volume."""
    return (belonging.kind != "volume" and one_line(belonging.cluster).strip()) or typed_name(belonging)


def place(belonging: CloudResource) -> str:
    return f"{belonging.cloud}/{belonging.zone or belonging.region}".rstrip("/")


def price(belonging: CloudResource) -> str:
    return "?" if belonging.hourly is None else display.rate(belonging.hourly)


def cost(belongings: Iterable[CloudResource]) -> str:
    prices = [each.hourly for each in belongings]
    known = sum(filter(None, prices))
    if None in prices and not known:
        return "an unknown price"
    return f"{'at least ' * (None in prices)}{display.money(known)}/h ({display.money(known * 24 * 30)} a month)"


def dearest_first(belonging: CloudResource) -> tuple[float, str]:
    return -(belonging.hourly or 0), belonging.name


def typed_name(belonging: CloudResource) -> str:
    """What has to be typed to remove one of another home. It is never empty."""
    return one_line(belonging.name).strip() or one_line(belonging.id)


def warning(belonging: CloudResource) -> str:
    """For one of another home."""
    whose = f"another skytui home{f', of {belonging.owner}' if belonging.owner else ''}"
    return f"This {belonging.kind} belongs to {whose}, which may well be using it. Its data is deleted for good."
