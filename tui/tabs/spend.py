"""Spend per day, as a plot."""

from datetime import date

from skytui import display, spend
from skytui.usage import Usage
from tui.tabs.tab import TextTab
from tui.text import ink
from tui.text.ink import Line, span
from tui.widgets import plots

_AXIS = 10
_DAYS = 30


class SpendTab(TextTab):
    needs_row = False
    _drawn: tuple[object, list[Line]] = (None, [])

    def draw(self, width: int) -> list[Line]:
        now, one = self.app.clock(), self.row if isinstance(self.row, Usage) else None
        billed = one.billed if one else self.app.records.billed()
        key = (now // 10, one and one.person, len(billed), width, self.size.height)
        if self._drawn[0] != key:
            days = spend.spend_per_day(billed, max(1, min(_DAYS, (width - _AXIS) // 2)), now)
            self._drawn = (key, _draw(days, width, max(2, min(22, self.size.height - 3))))
        return self._drawn[1]


def _draw(days: list[tuple[date, float]], width: int, height: int) -> list[Line]:
    costs = [cost for _, cost in days]
    if not any(costs):
        return [ink.line(f"Nothing was spent in the last {len(days)} days.", ink.MUTED)]
    totals = {"Today": costs[-1], "7 days": sum(costs[-7:]), f"{len(days)} days": sum(costs)}
    facts = [[span(f"{name} ", ink.MUTED), span(display.money(cost), ink.BOLD)] for name, cost in totals.items()]
    lines = [ink.join([*facts, ink.line("estimated from list prices", ink.MUTED)], "   "), []]
    each = max(2, (width - _AXIS) // len(days))
    for index, row in enumerate(plots.plot([cost or None for cost in costs], height, max(costs))):
        label = display.money(max(costs)) if index == 0 else "$0" if index == height - 1 else ""
        bars = "".join(block * (each - 1) + " " for block in row)
        axis = span(f"{label:>{_AXIS - 2}} {'┤' if label else '│'}", ink.MUTED)
        lines.append([axis, span(bars[:-each], ink.ACCENT), span(bars[-each:], ink.GOOD)])
    apart = -(-8 // each)
    dates = "".join(f"{day:%b} {day.day}".ljust(apart * each) for day, _ in days[: 1 - apart : apart])
    return [*lines, ink.line(" " * _AXIS + dates, ink.MUTED)]
