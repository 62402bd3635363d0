"""What every tab of the detail pane can do."""

from typing import TYPE_CHECKING, Any, cast

from textual.app import ComposeResult
from textual.widget import Widget

from tui.action_context import ActionContext
from tui.text import ink
from tui.text.ink import Line
from tui.widgets.lines import Lines, Movable

if TYPE_CHECKING:
    from tui.screens.base.detail import Detail
    from tui.window import Window


class Tab(Widget):
    app: "Window"
    reader: Movable
    search = ""
    opens_rows = False

    def __init__(self) -> None:
        super().__init__(classes="rest")
        self.row: Any = None
        self.active = False

    @property
    def detail(self) -> "Detail":
        return cast("Detail", self.parent)

    def set_row(self, row: object, *, active: bool) -> None:
        """Called whenever the selection, a record or the time has changed."""
        self.row, self.active = row, active
        if self.is_mounted:
            self.update()

    def on_mount(self) -> None:
        self.call_later(self.app.redraw)

    def update(self) -> None:
        raise NotImplementedError

    def summary(self) -> Line:
        return []

    def describe(self, action_context: ActionContext) -> ActionContext:
        return action_context

    def copyable(self) -> tuple[str, str]:
        """The text, and what to call it."""
        raise NotImplementedError

    def find(self, text: str) -> None:
        pass

    async def open_row(self) -> None:
        pass


class TextTab(Tab):
    """A tab that is lines of text."""

    needs_row = True

    def __init__(self) -> None:
        super().__init__()
        self.reader = self.lines = Lines(self._draw_row, classes="rest")

    def compose(self) -> ComposeResult:
        yield self.lines

    def draw(self, width: int) -> list[Line]:
        raise NotImplementedError

    def _draw_row(self, width: int) -> list[Line]:
        return self.draw(width) if self.row or not self.needs_row else [ink.line("Nothing is selected.", ink.MUTED)]

    def update(self) -> None:
        self.lines.redraw()

    def summary(self) -> Line:
        return ink.line(self.lines.position, ink.MUTED)

    def copyable(self) -> tuple[str, str]:
        return "\n".join(ink.text_of(parts).rstrip() for parts in self._draw_row(self.size.width)), "the text"
