"""Says, above every screen, why work at a provider is paused and what to do about it."""

from typing import TYPE_CHECKING

from tui import ink
from tui.ink import Line
from tui.widgets.lines import Lines

if TYPE_CHECKING:
    from tui.window import Window

_LONGEST = 3  # Lines.
_STYLE = ink.WARN + ink.BOLD


class Banner(Lines):
    app: "Window"

    def __init__(self) -> None:
        super().__init__(self._draw, classes="fitted")

    def _draw(self, width: int) -> list[Line]:
        lead = ink.line(" ! ", _STYLE)
        lines = [
            line
            for text in self.app.engine.banners
            for line in ink.wrap(" ".join(text.split()), width - 1, _STYLE, lead)
        ]
        return ink.abridge(lines, _LONGEST, width, self.app.keymap.key("notices"))
