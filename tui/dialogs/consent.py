"""Asks for trust, for consent to a risky task, and whether the engine may enforce timers. Enter means no."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from skytui.config import consent
from skytui.model.requests import Untrusted
from tui.dialogs.confirm import Confirm
from tui.text import fmt
from tui.text.fmt import Line

if TYPE_CHECKING:
    from tui.window import Window


class Consent(Confirm):
    """A confirmation that wraps its items, since the end of a command matters as much as its start."""

    def _draw(self, width: int) -> list[Line]:
        lines = [row for item in self._targets for row in fmt.wrap(item, width, fmt.BOLD, fmt.line("• ", fmt.MUTED))]
        if len(lines) > (space := max(2, self.app.size.height - 14)):
            rest = f"{len(lines) - space + 1:,} more lines do not fit. Read them before you agree."
            lines = [*lines[: space - 1], fmt.line(rest, fmt.BAD)]
        return [*lines, [], *fmt.wrap(self._consequence, width, fmt.WARN)]


def ask_for_trust(app: "Window", untrusted: Sequence[Untrusted], then: Callable[[], object]) -> None:
    client = app.client

    def granted(_: None) -> None:
        app.read_preferences()
        app.say("Trusted, until the content changes.", "good")
        then()

    def grant() -> None:
        app.call(lambda: client.trust.grant(untrusted, client.caller.cwd), granted)

    items = [item.describe(client.caller.cwd) for item in untrusted]
    consequence = "Agree only if you trust whoever wrote this. It is remembered until the content changes."
    app.call_later(app.push_screen, Consent("Trust this?", items, consequence, "Trust", grant))


class EngineConsent(Confirm):
    """Asks whether the engine may enforce timers. Closing the dialog does not call `answered`."""

    def __init__(self, risk: str, fix: str, answered: Callable[[bool], object]) -> None:
        fix = fix.replace(consent.HOW_TO_ACCEPT, "Accept that from now on")
        super().__init__("Rely on this computer?", (), f"{risk} {fix}", "Accept", lambda: answered(True), no="No")
        self._answered = answered

    async def do_accept(self) -> None:
        await (self.do_yes() if self._chosen else self.do_no())

    async def do_no(self) -> None:
        if self.is_active:
            await self.do_close()
            self._answered(False)


def ask_for_consent(app: "Window", risk: str, fix: str, then: Callable[[bool], object]) -> None:
    def answered(agrees: bool) -> None:
        def remembered(_: None) -> None:
            if agrees:
                app.client.caller = app.client.caller.relying_on_engine()
            then(agrees)

        app.call(lambda: consent.remember(app.client.home, agrees), remembered)

    app.call_later(app.push_screen, EngineConsent(risk, fix, answered))
