"""The keys."""

from tui.actions import SECTIONS
from tui.dialogs.dialog import Reader
from tui.text import ink
from tui.text.ink import Line, span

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
            lines.append(ink.line(title, ink.BOLD))
            for action in SECTIONS[title]:
                disabled = keymap.disables(action)
                keys = ink.line(keymap.all_keys(action.id), ink.HEADING) or ink.line("palette", ink.MUTED)
                text = ink.line(f"{action.help} (disabled)", ink.MUTED) if disabled else ink.line(action.help)
                roomy = width > 85
                line = [span("  "), *ink.fit(keys, _KEYS_WIDTH)]
                line += ink.fit(text, width - _KEYS_WIDTH - 2 - _IDS_WIDTH * roomy)
                lines.append(line + ink.line(action.id * roomy, ink.MUTED))
            lines.append([])
        return [*lines, ink.line("^ is Ctrl. Change keys with app.keys in the config.", ink.MUTED)]
