"""Brings the questions of a login from the thread that makes a call to the user."""

import asyncio
from concurrent.futures import Future
from typing import TYPE_CHECKING

from msgspec.structs import replace

from skytui.background import from_thread
from skytui.model.remote import RUN_LOGIN, Prompt
from skytui.sanitise import one_line

if TYPE_CHECKING:
    from tui.window import Window


class Logins:
    def __init__(self, app: "Window") -> None:
        self._app, self._loop = app, asyncio.get_running_loop()
        self._said = ""  # A host's instructions belong above its next question.

    def ask(self, prompt: Prompt) -> str:
        answer: Future[str] = Future()
        from_thread(self._loop, self._app.call_later, self._show, prompt, answer)
        return answer.result()

    async def _show(self, prompt: Prompt, answer: Future[str]) -> None:
        from tui.dialogs.login import LoginQuestion

        if prompt.id:
            text, self._said = self._said + prompt.text, ""
            await self._app.push_screen(LoginQuestion(replace(prompt, text=text), answer))
        else:
            self._said = f"{prompt.text}\n"
            self._app.say(one_line(f"{prompt.host}: {prompt.text}"), "warning")
            answer.set_result("")


def with_key(banner: str, press: str) -> str:
    """Add the app's key to a banner that suggests `skytui login`, since the engine does not know the keys."""
    return banner.replace(RUN_LOGIN, f"{press}, or run `skytui login`.")
