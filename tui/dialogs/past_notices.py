"""The notices so far, newest first."""

from tui.dialogs.dialog import Reader
from tui.screens.base.screen import NOTICE_LOOKS
from tui.text import fmt, states
from tui.text.fmt import Line, span


class PastNotices(Reader):
    def __init__(self) -> None:
        super().__init__("Notices")

    def draw(self, width: int) -> list[Line]:
        lines: list[Line] = []
        for moment, notice in reversed(self.app.notices.past):
            symbol, style = NOTICE_LOOKS[notice.tone]
            lead = [span(f"{states.clock_time(moment)[11:]}  ", fmt.MUTED), span(f"{symbol} ", style)]
            lines += fmt.wrap(notice.text, width, style, lead)
        return lines or [fmt.line("None yet.", fmt.MUTED)]
