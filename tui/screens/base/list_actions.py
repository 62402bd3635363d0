"""The actions that filter, mark and sort the rows of the list in view."""

from functools import partialmethod
from typing import TYPE_CHECKING, Any

from tui.widgets.table import Table

if TYPE_CHECKING:
    from tui.window import Window


class ListActions:
    def __init__(self, app: "Window", table: Table[Any]) -> None:
        self._app, self._table, self._rows = app, table, table.rows

    async def do_filter(self) -> None:
        hint = "words that rows must have; !word leaves out"
        await self._app.main.ask(self._rows.filter, hint, self._rows.set_filter, as_typed=True)

    def do_mark(self) -> None:
        rows = self._rows
        rows.marks ^= {rows.shown[rows.index]}
        self._table.move(1)

    def do_mark_all(self) -> None:
        rows = self._rows
        rows.marks = set() if rows.marks.issuperset(rows.shown) else set(rows.shown)

    def do_sort_next(self) -> None:
        self._table.sort_by_next()

    def _sort(self, meaning: str) -> None:
        if column := next((column for column in self._table.columns if column.sorts == meaning), None):
            self._table.sort_by(column)
        else:
            self._app.say(f"This list has no {meaning} to sort by.", "warning")

    do_sort_name = partialmethod(_sort, "name")
    do_sort_status = partialmethod(_sort, "status")
    do_sort_age = partialmethod(_sort, "age")
    do_sort_cost = partialmethod(_sort, "cost")
