"""Asks for trust, or before a task touches this machine. Enter means no."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from skytui.model.trust import Concern
from tui.dialogs.confirm import Confirm
from tui.text import ink
from tui.text.ink import Line

if TYPE_CHECKING:
    from tui.window import Window


class Consent(Confirm):
    """Its items are wrapped and not clipped, since the end of a command matters as much as its start."""

    def _draw(self, width: int) -> list[Line]:
        lines = [row for item in self._targets for row in ink.wrap(item, width, ink.BOLD, ink.line("• ", ink.MUTED))]
        if len(lines) > (room := max(2, self.app.size.height - 14)):
            rest = f"{len(lines) - room + 1:,} more lines do not fit. Read them before you agree."
            lines = [*lines[: room - 1], ink.line(rest, ink.BAD)]
        return [*lines, [], *ink.wrap(self._consequence, width, ink.WARN)]


def ask_for_trust(app: "Window", concerns: Sequence[Concern], then: Callable[[], object]) -> None:
    client = app.client

    def granted(_: None) -> None:
        app.read_preferences()
        app.say("Trusted, until the content changes.", "good")
        then()

    def grant() -> None:
        app.call(lambda: client.trust.grant(concerns, client.caller.cwd), granted)

    items = [concern.describe(client.caller.cwd) for concern in concerns]
    consequence = "Agree only if you trust whoever wrote this. It is remembered until the content changes."
    app.call_later(app.push_screen, Consent("Trust this?", items, consequence, "Trust", grant))
