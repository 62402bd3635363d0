"""Asks the providers for offers side by side, so that one that is slow or hangs does not hold up the rest."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, NamedTuple

from skytui.model.offer import Quote

_KEPT_FOR = 2  # A late answer is kept for so many seconds, in case the question is asked again.
_LEAST_WAIT = 0.02


class Answer(NamedTuple):
    quote: Quote
    set_up: bool = True  # If not, the provider was passed over.
    unusable: str = ""  # This says why a provider that the task names cannot launch these offers.

    @property
    def is_usable(self) -> bool:
        return bool(self.quote.offers) and not self.unusable


class Question(NamedTuple):
    place: str
    key: bytes  # Questions with the same answer have the same key.
    ask: Callable[[], Coroutine[Any, Any, Answer]]


class _Open(NamedTuple):
    place: str
    task: asyncio.Task[Answer]
    asked_at: float


class OfferRequests:
    def __init__(self) -> None:
        self._open: dict[bytes, _Open] = {}

    async def answers(self, questions: Sequence[Question], timeout: float, *, insist: bool) -> list[Answer | None]:
        """Return each answer, or None if it has not come. A place gets `timeout` seconds from its oldest open question.

        With `insist`, it waits longer until some answer has a usable offer.
        """
        asked = [self._ask(question) for question in questions]
        waiting = {each.task: self._silent_since(each.place) + timeout for each in asked if not each.task.done()}
        soonest = time.monotonic() + _LEAST_WAIT
        while waiting:
            left = max(soonest, *waiting.values()) - time.monotonic()
            if left <= 0 and (not insist or any(each.task.done() and each.task.result().is_usable for each in asked)):
                break
            await asyncio.wait(waiting, timeout=left if left > 0 else None, return_when=asyncio.FIRST_COMPLETED)
            waiting = {task: deadline for task, deadline in waiting.items() if not task.done()}
        for question, each in zip(questions, asked, strict=True):
            if each.task.done():
                self._forget(question.key, each)
        return [each.task.result() if each.task.done() else None for each in asked]

    def _ask(self, question: Question) -> _Open:
        if question.key not in self._open:
            loop = asyncio.get_running_loop()
            asked = self._open[question.key] = _Open(question.place, loop.create_task(question.ask()), time.monotonic())
            asked.task.add_done_callback(lambda _: loop.call_later(_KEPT_FOR, self._forget, question.key, asked))
        return self._open[question.key]

    def _forget(self, key: bytes, asked: _Open) -> None:
        if self._open.get(key) is asked:
            del self._open[key]

    def _silent_since(self, place: str) -> float:
        return min(each.asked_at for each in self._open.values() if each.place == place and not each.task.done())
