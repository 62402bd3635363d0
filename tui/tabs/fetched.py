"""What a tab has asked the engine."""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from skytui.model.errors import SkytuiError
from tui.background import in_thread
from tui.tabs.tab import Tab
from tui.text import ink
from tui.text.ink import Line

T = TypeVar("T")


class Fetched(Generic[T]):
    """An answer from the engine about the selected row. Calls never overlap, and the last answer stays meanwhile."""

    def __init__(self, tab: Tab) -> None:
        self.value: T | None = None
        self.error = ""
        self._tab = tab
        self._subject: Hashable = None
        self._version: Hashable = None
        self._busy = False

    def want(self, subject: Hashable, version: Hashable, call: Callable[[T | None], T]) -> T | None:
        """Call again, with the answer so far, if the subject or its version has changed."""
        app = self._tab.app
        version = (version, app.engine.connected)
        if subject != self._subject:
            self.value, self.error, self._subject, self._version = None, "", subject, None
        if version != self._version and not self._busy and app.engine.connected:
            self._version, self._busy = version, True
            app.spawn(self._fetch(subject, call, self.value))
        return self.value

    async def _fetch(self, subject: Hashable, call: Callable[[T | None], T], so_far: T | None) -> None:
        value: T | None
        try:
            value, error = await in_thread(lambda: call(so_far)), ""
        except SkytuiError as failure:
            value, error = so_far, str(failure)
        finally:
            self._busy = False
        if subject == self._subject:
            self.value, self.error = value, error

    def waiting(self, width: int) -> list[Line]:
        """What to show while there is no answer."""
        return ink.wrap(self.error, width, ink.BAD) if self.error else [ink.line("Loading…", ink.MUTED)]
