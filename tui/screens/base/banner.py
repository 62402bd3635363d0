"""Says, above every screen, why work at a provider is paused and what to do about it."""

from typing import TYPE_CHECKING

from tui.state.logins import with_key
from tui.text import fmt
from tui.text.fmt import Line
from tui.widgets.lines import Lines

if TYPE_CHECKING:
    from tui.window import Window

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
