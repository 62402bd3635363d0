"""Lays `-i`, `--down` and `--wait-for` over a task's own `autostop`, field by field."""

from msgspec.structs import replace

from skytui.model.errors import BadInput
from skytui.model.requests import LaunchRequest
from skytui.model.resources import Autostop, WaitFor, adjusted_timer


def with_timer(
    request: LaunchRequest, minutes: float | None, down: bool | None, wait_for: WaitFor | None = None
) -> LaunchRequest:
    """Return the request with the flags applied. None stands for a flag that was not given."""
    if minutes is None and down is None and wait_for is None:
        return request
    alternatives = request.task.resources
    timers = [_overridden(each.autostop, minutes, down, wait_for) for each in alternatives]
    if wait_for and not any(timers):
        raise BadInput("--wait-for needs a timer.", fix="Add -i or --down.")
    if len(set(timers)) == 1:
        return replace(request, autostop=timers[0])
    # Each alternative keeps the fields of its own timer.
    resources = tuple(replace(each, autostop=timer) for each, timer in zip(alternatives, timers, strict=True))
    return replace(request, task=replace(request.task, resources=resources))


def _overridden(
    own: Autostop | None, minutes: float | None, down: bool | None, wait_for: WaitFor | None
) -> Autostop | None:
    if own is None and minutes is None and not down:
        return None
    own = own or Autostop(idle_minutes=0)
    timer = adjusted_timer(
        own, own.idle_minutes if minutes is None else minutes, own.down if down is None else down, wait_for
    )
    if down and minutes is None and not timer.idle_minutes and timer.wait_for == "none":
        raise BadInput("With nothing to wait for, --down would tear the cluster down at once.", fix="Add -i.")
    return timer
