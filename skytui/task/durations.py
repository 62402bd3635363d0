"""Parses durations and `autostop`."""

import re

from msgspec.structs import replace

from skytui.model.errors import BadInput
from skytui.model.requests import LaunchRequest
from skytui.model.resources import Autostop, WaitFor, adjusted_timer
from skytui.reader.fields import NUMBER, InvalidValue, parse_typed
from skytui.reader.nodes import BOOLEANS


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


_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_PART = rf"({NUMBER}) *(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:(?:ou)?rs?)?|d(?:ays?)?|w(?:eeks?)?) *"
LONGEST_SECONDS = 100 * 365 * 86400


def parse_duration(text: str, unit: str) -> float:
    """Parse `90`, `30m` or `1h30m` into `unit` (s, m, h, d or w), which is also what a bare number counts."""
    if len(text) <= 64 and re.fullmatch(NUMBER, text):
        value = float(text)
    elif len(text) <= 64 and re.fullmatch(f"(?:{_PART})+", text.lower()):
        parts = re.findall(_PART, text.lower())
        value = sum(float(number) * _SECONDS[suffix[0]] for number, suffix in parts) / _SECONDS[unit]
    else:
        bare = "minutes" if unit == "m" else "seconds"
        raise InvalidValue("is not a duration", fix=f"Give {bare}, or a number with a unit: 30s, 10m, 2h, 1d, 1w.")
    if value * _SECONDS[unit] > LONGEST_SECONDS:
        raise InvalidValue("is too long", fix="It must be under 100 years.")
    return value


def parse_timer(text: str) -> Autostop | None:
    word = text.lower()
    if word in ("none", "never", "-1") or BOOLEANS.get(word) is False:
        return None
    return Autostop(idle_minutes=0 if word in BOOLEANS else parse_duration(text, "m"))


def parse_autostop(text: str) -> Autostop | None:
    """Parse minutes or a duration. `true` is at once, and `false`, `off`, `none`, `never`, -1 or "" is None."""
    return parse_typed(text.strip() or "none", parse_timer)


def parse_minutes(text: str) -> float:
    return parse_typed(text.strip(), lambda typed: parse_duration(typed, "m"))


def parse_limit(text: str) -> float:
    """Parse a budget's duration into seconds. A bare number counts minutes, as for `autostop`."""
    seconds = parse_minutes(text) * 60
    if seconds <= 0:
        raise BadInput(f"{text!r} is no time at all.", fix="Give more than zero: 90m, 8h, 2d.")
    return seconds
