"""The base class of the main screen and the dialogs, with the status bar and the lookup of action handlers."""

import os
import signal
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, cast

from textual.screen import Screen

from tui.action_context import ActionContext
from tui.actions import Action
from tui.screens.base.status_bar import StatusBar

if TYPE_CHECKING:
    from tui.window import Window


class BaseScreen(Screen[None], inherit_bindings=False):
    app: "Window"

    def __init__(self, *, classes: str | None = None) -> None:
        super().__init__(classes=classes)
        self.status_bar = StatusBar(self)

    @property
    def ready(self) -> bool:
        return self.status_bar.is_mounted and self.is_attached

    def action_context(self) -> ActionContext:
        raise NotImplementedError

    def action_handlers(self) -> Iterable[object]:
        return (self,)

    def handler(self, action_id: str) -> Callable[[], object]:
        name = f"do_{action_id}"
        owner = next(each for each in self.action_handlers() if hasattr(each, name))
        return cast(Callable[[], object], getattr(owner, name))

    def label_of(self, action: Action) -> str:
        return action.label

    def do_suspend(self) -> None:
        # The whole group stops, as it does for a terminal's own Ctrl-Z, or a wrapper such as `uv run` would wait on.
        self.app.signals.pause(lambda: os.killpg(0, signal.SIGTSTP))

    def redraw(self) -> None:
        self.status_bar.redraw()

    def acted(self) -> None:
        self.redraw()
