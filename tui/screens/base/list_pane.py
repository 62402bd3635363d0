"""The frame around a screen's list, which tells of what the list does not show."""

from typing import TYPE_CHECKING, Any, cast

from msgspec.structs import replace

from skytui.model.viewpoint import Owned
from tui.text import ink
from tui.text.ink import Line
from tui.widgets.pane import Labels, Pane
from tui.widgets.rows import Rows
from tui.widgets.table import Table

if TYPE_CHECKING:
    from tui.window import Window


class ListPane(Pane):
    app: "Window"

    def __init__(self, *tables: Table[Any], priced: bool) -> None:
        """If `priced`, it says what the rows cost that are out of scope."""
        super().__init__(*tables)
        self._priced = priced
        self._out_of_scope: tuple[object, Line] = (None, [])

    def describe(self, rows: Rows[Any], labels: Labels, *, active: bool) -> None:
        notes = [
            labels.note,
            self._note_on_scope(rows),
            ink.line(f"{len(rows.marks)} marked" if rows.marks else "", ink.MARK),
            ink.line(f"/{rows.filter}" if rows.filter else "", ink.WARN),
        ]
        filtered = f" (of {rows.count:,})" if len(rows.shown) < rows.count else ""
        position = f"{rows.index + 1:,} of {len(rows.shown):,}{filtered}" if rows.shown else ""
        self.label(replace(labels, note=ink.join(notes, " · "), footnote=ink.line(position, ink.MUTED), active=active))

    def _note_on_scope(self, rows: Rows[Any]) -> Line:
        if rows.count == len(rows.all):
            return []
        if self._priced or self._out_of_scope[0] is not rows.left_out:  # There may be thousands of jobs.
            outlook, hidden = self.app.outlook, [cast(Owned, rows.all[key]) for key in rows.left_out]
            self._out_of_scope = (rows.left_out, outlook.note_on(*outlook.scope.hidden(hidden), priced=self._priced))
        return self._out_of_scope[1]
