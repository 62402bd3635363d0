"""Gives the terminal back when a signal ends or stops the app, and takes it again afterwards."""

import asyncio
import contextlib
import os
import signal
import sys
import termios
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from subprocess import Popen

    from tui.window import Window

_ENDINGS = (signal.SIGTERM, signal.SIGHUP)
_GRACE = 5  # Seconds in which a shell or an editor may end by itself.


class Signals:
    def __init__(self, app: "Window") -> None:
        self.child: Popen[bytes] | None = None  # The program that has the terminal.
        self._app = app
        self._endings = [number for number in _ENDINGS if signal.getsignal(number) is signal.SIG_DFL]
        self._ending: int | None = None

    def handle_endings(self) -> None:
        for number in self._endings:
            asyncio.get_running_loop().add_signal_handler(number, self._end, number)

    def handle_stops(self) -> None:
        """Replace the handlers of Textual's driver, which do not repaint."""
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGTSTP, self.pause, lambda: signal.raise_signal(signal.SIGTSTP))
        loop.add_signal_handler(signal.SIGCONT, self.pause, lambda: None)  # SIGSTOP gave no chance to prepare.

    def pause(self, stop: Callable[[], None]) -> None:
        """Leave the screen, call `stop`, and come back once the app is in the foreground."""
        app = self._app
        if app.suspended or app.is_headless:
            return
        # `kill %1` has to end an app that is stopped, and the terminal needs no repair then.
        defaults = dict.fromkeys((signal.SIGTSTP, signal.SIGCONT, *self._endings), signal.SIG_DFL)
        with app.batch_update(), handling(defaults), app.suspend():
            stop()
            with contextlib.suppress(termios.error):
                termios.tcdrain(sys.__stdin__ or 0)  # After `bg`, the kernel stops the app here until `fg`.
        app.resumed()

    def exit_if_asked(self) -> None:
        if self._ending and not self._app.suspended:
            self._app.exit(return_code=128 + self._ending)

    def _end(self, number: int) -> None:
        if self.child:
            self.child.send_signal(number)
            asyncio.get_running_loop().call_later(_GRACE, self.child.kill)
        if not os.isatty(0):  # It has hung up, and a write to it would end Textual's writer and so block the exit.
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        self._ending = number
        signal.alarm(2 * _GRACE)  # This ends the app even if the terminal takes no more output.
        self.exit_if_asked()


@contextlib.contextmanager
def handling(handlers: Mapping[signal.Signals, Any]) -> Iterator[None]:
    before = {number: signal.signal(number, handler) for number, handler in handlers.items()}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
