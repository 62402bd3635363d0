"""The help dialog, which lists the keys."""

from tui.actions import SECTIONS
from tui.dialogs.dialog import Reader
from tui.text import fmt
from tui.text.fmt import Line, span

_KEYS_WIDTH = 16
_IDS_WIDTH = 15


class Help(Reader):
    def __init__(self, place: str) -> None:
        super().__init__("Keys")
        self._first = place.title()

    def draw(self, width: int) -> list[Line]:
        keymap = self.app.keymap
        lines: list[Line] = []
        for title in sorted(SECTIONS, key=lambda title: title != self._first):
            lines.append(fmt.line(title, fmt.BOLD))
            for action in SECTIONS[title]:
                disabled = keymap.disables(action)
                keys = fmt.line(keymap.all_keys(action.id), fmt.HEADING) or fmt.line("palette", fmt.MUTED)
                text = fmt.line(f"{action.help} (disabled)", fmt.MUTED) if disabled else fmt.line(action.help)
                is_wide = width > 85
                line = [span("  "), *fmt.fit(keys, _KEYS_WIDTH)]
                line += fmt.fit(text, width - _KEYS_WIDTH - 2 - _IDS_WIDTH * is_wide)
                lines.append(line + fmt.line(action.id * is_wide, fmt.MUTED))
            lines.append([])
        return [*lines, fmt.line("^ is Ctrl. Change keys with app.keys in the config.", fmt.MUTED)]
