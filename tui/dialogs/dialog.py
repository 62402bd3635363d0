"""The base classes of dialogs."""

from pathlib import Path

from textual.app import ComposeResult
from textual.screen import ModalScreen
from textual.widget import Widget

from tui.action_context import ActionContext
from tui.actions import Action
from tui.screens.base.screen import BaseScreen
from tui.text import fmt
from tui.text.fmt import Line
from tui.widgets.lines import Canvas, Lines, Movable, NavigationActions
from tui.widgets.pane import Labels, Pane


class Dialog(BaseScreen, ModalScreen[None], inherit_bindings=False):
    CSS_PATH = Path(__file__).with_suffix(".tcss")
    place = ""
    accepts = "accept"  # The footer's label for Enter.

    def body(self) -> Widget:
        raise NotImplementedError

    def compose(self) -> ComposeResult:
        yield self.body()
        yield self.status_bar

    def action_context(self) -> ActionContext:
        return ActionContext(self.place)

    def label_of(self, action: Action) -> str:
        return self.accepts if action.id == "accept" else action.label

    def redraw(self) -> None:
        for canvas in self.query(Canvas):
            canvas.redraw()

    async def do_close(self) -> None:
        if self.is_active:
            await self.app.pop_screen()


class Reader(Dialog, NavigationActions):
    place = "reader"

    def __init__(self, title: str) -> None:
        super().__init__()
        self._heading = title
        self.lines = Lines(self.draw, classes="rest")
        self.pane = Pane(self.lines, title=title, classes="large")

    def draw(self, width: int) -> list[Line]:
        raise NotImplementedError

    def body(self) -> Widget:
        return self.pane

    def on_mount(self) -> None:
        self.call_after_refresh(self.redraw)

    def redraw(self) -> None:
        super().redraw()
        self.pane.label(Labels(self._heading, footnote=fmt.line(self.lines.position, fmt.MUTED)))

    def label_of(self, action: Action) -> str:
        return "done" if action.id == "accept" else action.label

    def movable(self) -> Movable:
        return self.lines

    do_accept = do_close_reader = Dialog.do_close
