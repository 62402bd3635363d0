"""A frame with a title, tabs and notes."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec import Struct
from msgspec.structs import replace
from rich.style import Style
from textual import events
from textual.geometry import Region
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from tui.text import fmt
from tui.text.fmt import Line, span
from tui.widgets.lines import Painter

_CHOSEN_TAB = fmt.HEADING + Style(underline=True)


class Labels(Struct, frozen=True):
    title: str = ""
    tabs: Sequence[str] = ()
    tab: int = 0
    note: Line = []  # Top right.
    footnote: Line = []  # Bottom right.
    active: bool = True


class Pane(Painter):
    """A pane draws its own frame, since changing the title of a Textual border repaints all that is inside."""

    @dataclass
    class Pressed(Message):
        pane: "Pane"
        tab: int | None

    def __init__(self, *children: Widget, title: str = "", active: bool = True, classes: str | None = None) -> None:
        super().__init__(*children, classes=classes)
        self._labels = Labels(title, active=active)
        self._tab_columns: list[range] = []
        self._drawn: tuple[int, bool, Line] = (-1, active, [])  # The sides, and what they were drawn for.

    def label(self, labels: Labels) -> None:
        before, self._labels = self._labels, labels
        width, height = self.size
        if labels.active != before.active:
            self.refresh()
        if labels.footnote != before.footnote:
            self.refresh(Region(0, height - 1, width, 1))
        if replace(labels, footnote=before.footnote) != before:
            self.refresh(Region(0, 0, width, 1))

    def render_lines(self, crop: Region) -> list[Strip]:
        (width, height), labels = self.size, self._labels
        if self._drawn[:2] != (width, labels.active):
            self._frame = fmt.ACCENT if labels.active else fmt.MUTED
            side = span("│", self._frame)
            self._drawn = (width, labels.active, [side, span(" " * (width - 2)), side])
        lines = [self._drawn[2]] * max(2, height)
        if crop.y == 0:
            lines[0] = self._edge("╭", self._heading(), labels.note, "╮")
        if crop.bottom >= height:
            lines[-1] = self._edge("╰", [], labels.footnote, "╯")
        return self.paint(lines, crop, width)

    def _edge(self, first: str, left: Line, right: Line, last: str) -> Line:
        space = self.size.width - 4
        left = _spaced(fmt.clip(left, space - 2))
        right = _spaced(fmt.clip(right, space - fmt.width_of(left) - 3))
        rule = span("─" * (space - fmt.width_of(left + right)), self._frame)
        return [span(f"{first}─", self._frame), *left, rule, *right, span(f"─{last}", self._frame)]

    def _heading(self) -> Line:
        labels = self._labels
        tabs_width = sum(len(tab) + 3 for tab in labels.tabs)
        title = fmt.line(labels.title, fmt.HEADING if labels.active else fmt.BOLD)
        heading = fmt.clip(title, max(8, self.size.width - tabs_width - 8))
        self._tab_columns = []
        for index, tab in enumerate(labels.tabs):
            if heading:
                heading = [*heading, span("│", fmt.MUTED) if index else span(" ─", self._frame)]
            start = 3 + fmt.width_of(heading) - (not heading)
            self._tab_columns.append(range(start, start + len(tab) + 2))
            style = _CHOSEN_TAB if index == labels.tab else fmt.MUTED
            heading = [*heading, *fmt.line(" " * bool(heading)), span(tab, style), span(" ")]
        return heading[:-1] if labels.tabs else heading

    def on_mouse_down(self, event: events.MouseDown) -> None:
        x, y = event.screen_offset - self.region.offset
        tab = next((index for index, columns in enumerate(self._tab_columns) if y == 0 and x in columns), None)
        self.post_message(self.Pressed(self, tab))


def _spaced(parts: Line) -> Line:
    return [span(" "), *parts, span(" ")] if parts else []
