"""The top of every screen: a line of screens and totals, and a banner that says why work at a provider is paused."""

from collections import Counter
from typing import TYPE_CHECKING

from textual import events

from skytui import display, spend, usage
from skytui.model.states import ClusterStatus
from tui.actions import ACTIONS, NUMBERED
from tui.state.logins import with_key
from tui.text import fmt, states
from tui.text.fmt import Line, span
from tui.widgets.lines import Lines

if TYPE_CHECKING:
    from tui.window import Window


_RECOUNT = 10  # Seconds between totals, unless a cluster changes state: they go over every stored cluster.
# The layouts to try, in order: the highest rank of fact to keep, and how much to shorten the screens' names.
_FITS = ((6, 0), (5, 0), (5, 1), (4, 1), (3, 1), (3, 2), (2, 2), (2, 3), (1, 3), (0, 3))
_FLAGGED_STATES = (ClusterStatus.UNREACHABLE, ClusterStatus.FAILED)
_PART_OF = {"pools": "jobs"}
_SHORT = {"volumes": "Vols", "history": "Hist", "config": "Conf"}


class Header(Lines):
    app: "Window"

    def __init__(self) -> None:
        super().__init__(self._draw, classes="bar")
        self._spots: list[tuple[int, str]] = []
        self._totals: list[tuple[int, Line]] = []
        self._counted_at: float | None = None

    def recount(self) -> None:
        self._counted_at = None

    def _draw(self, width: int) -> list[Line]:
        app, now, ports = self.app, self.app.clock(), len(self.app.forwards.open)
        if self._counted_at is None or not 0 <= now - self._counted_at < _RECOUNT:
            self._totals, self._counted_at = self._count(now), now
        flags = [
            (1, fmt.line(f"[{app.list_filter.workspace}]" if app.list_filter.workspace else "", fmt.ACCENT + fmt.BOLD)),
            (1, fmt.line("read-only" if app.keymap.read_only else "", fmt.MARK)),
            (0, fmt.line(app.client.host or "", fmt.ACCENT)),
            (0, fmt.line(app.engine.outage.label if app.engine.outage else "", fmt.BAD + fmt.BOLD)),
            (4, fmt.line(f"⇄ {display.counted(ports, 'port')}" if ports else "", fmt.BUSY)),
        ]
        alerts = filter(None, (page.alert() for page in app.main.pages.values()))
        flags += [(2, fmt.line(f"! {alert}", fmt.WARN + fmt.BOLD)) for alert in alerts]
        facts = flags + (self._totals if app.engine.connected or app.records.clusters else [])
        # Where space is short, the least needed facts go first, and the app's name among them.
        for keep, squeeze in _FITS:
            left = self._screens(named=keep >= 6, squeeze=squeeze)
            right = fmt.join((parts for rank, parts in facts if rank <= keep), " · ")
            if fmt.width_of(left + right) + 2 <= width:
                break
        return [[*left, *fmt.fit(right, width - fmt.width_of(left) - 1, right=True)]]

    def _screens(self, *, named: bool, squeeze: int) -> Line:
        parts = fmt.line(" skytui  " if named else "", fmt.BOLD)
        self._spots = [(fmt.width_of(parts), "")]
        shown = self.app.main.page.place
        works_alone = len(self.app.list_filter.user_context.named_users) < 2
        for place in NUMBERED:
            if place == "users" and place != shown and squeeze and works_alone:
                continue  # A user who works alone needs the space more than this screen's name.
            action = ACTIONS[f"show_{place}"]
            key = self.app.keymap.key(action.id)
            if place == _PART_OF.get(shown, shown):
                parts.append(span(f" {key} {action.label} ", fmt.CHOSEN))
            else:
                label = (f"{action.label} ", f"{action.label} ", f"{_SHORT.get(place, action.label)} ", "")[squeeze]
                gap = "" if squeeze and fmt.text_of(parts).endswith(" ") else " "
                parts += [span(f"{gap}{key} ", fmt.ACCENT), span(label)]
            self._spots.append((fmt.width_of(parts), action.id))
        return parts

    def _count(self, now: float) -> list[tuple[int, Line]]:
        clusters = self.app.records.clusters.values()
        up = [cluster for cluster in clusters if cluster.status is ClusterStatus.UP]
        limit = self.app.preferences.settings.idle_gpu_minutes
        idle = sum(states.idle_gpu_time(cluster, now, limit) is not None for cluster in up)
        gpus, billed = sum(usage.gpu_counts(up).values()), self.app.records.billed()
        statuses = Counter(cluster.status for cluster in clusters)
        alarms = [f"! {statuses[each]:,} {each.lower()}" for each in _FLAGGED_STATES if statuses[each]]
        return [
            *((1, fmt.line(alarm, fmt.BAD + fmt.BOLD)) for alarm in alarms),
            (2, fmt.line(f"! {idle} idle" if idle else "", fmt.WARN + fmt.BOLD)),
            (5, fmt.line(f"{len(up):,} up")),
            (6, fmt.line(display.counted(gpus, "GPU") if gpus else "")),
            (1, fmt.line(f"{display.money(spend.hourly_burn(billed))}/h", fmt.BOLD)),
            (3, fmt.line(f"{display.money(spend.spent_today(billed, now))} today")),
        ]

    def on_click(self, event: events.Click) -> None:
        if action_id := next((name for edge, name in self._spots if event.x < edge), ""):
            self.app.call_later(self.app.keyboard.perform, ACTIONS[action_id])


_LONGEST = 3  # Lines.
_STYLE = fmt.WARN + fmt.BOLD


class Banner(Lines):
    app: "Window"

    def __init__(self) -> None:
        super().__init__(self._draw, classes="fitted")

    def _draw(self, width: int) -> list[Line]:
        lead = fmt.line(" ! ", _STYLE)
        press = self.app.keymap.press("login")
        lines = [
            line
            for text in self.app.engine.banners
            for line in fmt.wrap(with_key(" ".join(text.split()), press), width - 1, _STYLE, lead)
        ]
        return fmt.abridge(lines, _LONGEST, width, self.app.keymap.key("notices"))
