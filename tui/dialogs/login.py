"""Asks the questions of a login to one of the user's own hosts."""

from concurrent.futures import Future

from textual.widget import Widget

from skytui.model.errors import Interrupted
from skytui.model.remote import Prompt
from skytui.sanitise import one_line, plain
from tui.dialogs.dialog import Dialog
from tui.text import fmt
from tui.text.fmt import Line
from tui.widgets.field import Field
from tui.widgets.lines import Lines
from tui.widgets.pane import Pane


class LoginQuestion(Dialog):
    place = "question"
    accepts = "send"

    def __init__(self, prompt: Prompt, answer: Future[str]) -> None:
        super().__init__()
        self._prompt, self._answer = prompt, answer
        self._field = Field("Answer", secret=True)

    def body(self) -> Widget:
        parts = Widget(Lines(self._draw, classes="fitted"), self._field, classes="padded")
        return Pane(parts, title=f"Log in to {one_line(self._prompt.host)}")

    def on_mount(self) -> None:
        self.set_focus(self._field.input)

    def on_unmount(self) -> None:
        if not self._answer.done():
            self._answer.set_exception(Interrupted(f"The login to {self._prompt.host} was cancelled."))

    def _draw(self, width: int) -> list[Line]:
        return [*(line for text in plain(self._prompt.text).splitlines() for line in fmt.wrap(text, width) or [[]]), []]

    async def do_accept(self) -> None:
        if not self._answer.done():
            self._answer.set_result(self._field.input.value)
        await self.do_close()
