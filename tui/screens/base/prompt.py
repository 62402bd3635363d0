"""The line in which a filter or a search is typed."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from tui.widgets.field import Field

if TYPE_CHECKING:
    from tui.screens.main import MainScreen


class Prompt(Field):
    def __init__(
        self, main: "MainScreen", text: str, hint: str, changed: Callable[[str], None], *, as_typed: bool
    ) -> None:
        super().__init__("/", text, hint, classes="short")
        self._main = main
        self._changed = changed
        self._as_typed = as_typed

    def typed(self) -> None:
        if self._as_typed:
            self._changed(self.input.value)

    async def do_accept(self) -> None:
        self._changed(self.input.value)
        await self._main.close_prompt()

    async def do_close(self) -> None:
        self._changed("")
        await self._main.close_prompt()

    def do_next(self) -> None:
        self._main.page.do_cursor_down()

    def do_previous(self) -> None:
        self._main.page.do_cursor_up()
