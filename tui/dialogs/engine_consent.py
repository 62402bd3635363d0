"""Asks once whether timers may be left to this computer's engine. Enter means no."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from skytui.config import consent
from tui.dialogs.confirm import Confirm

if TYPE_CHECKING:
    from tui.window import Window


class EngineConsent(Confirm):
    """`answered` is told the answer. Closing the dialog gives none."""

    def __init__(self, risk: str, ways_out: str, answered: Callable[[bool], object]) -> None:
        ways_out = ways_out.replace("Accept that with --engine-may-enforce", "Accept that from now on")
        super().__init__("Rely on this computer?", (), f"{risk} {ways_out}", "Accept", lambda: answered(True), no="No")
        self._answered = answered

    async def do_accept(self) -> None:
        await (self.do_yes() if self._chosen else self.do_no())

    async def do_no(self) -> None:
        if self.is_active:
            await self.do_close()
            self._answered(False)


def ask_for_consent(app: "Window", risk: str, ways_out: str, then: Callable[[bool], object]) -> None:
    def answered(agrees: bool) -> None:
        def remembered(_: None) -> None:
            if agrees:
                app.client.caller = app.client.caller.relying_on_engine()
            then(agrees)

        app.call(lambda: consent.remember(app.client.home, agrees), remembered)

    app.call_later(app.push_screen, EngineConsent(risk, ways_out, answered))
