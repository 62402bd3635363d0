"""Goes on with a call when the engine has died, or the link to it has dropped."""

import math
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar

from skytui.client.cancellation import abandonable, pause
from skytui.client.stream import Opener, Stream
from skytui.model.errors import EngineFrozen, EngineLost, LinkLost
from skytui.model.operation import Ticket

T = TypeVar("T")
# A teardown that waited for the link for longer could come as a surprise, hours later.
LINK_PATIENCE = 60
# The commands ask these on the way to a teardown or a cancel.
_QUESTIONS = frozenset({"user_context", "clusters", "job", "jobs", "jobs_of", "managed_jobs", "pools", "pool_task"})
_TICKETED = frozenset({"down", "stop", "cancel", "set_autostop"})


def open_call(opener: Opener, method: str, item_type: type[T], arguments: dict[str, object]) -> Stream[T]:
    if method in _TICKETED:
        ask = partial(opener, "ticket", Ticket, cluster=arguments.pop("cluster"))
        arguments["ticket"] = repeating(ask, link_patience=0).result()
    send = partial(opener, method, item_type, **arguments)
    if method in _TICKETED or method == "cancel_managed":  # The id of a managed job is never used again.
        return repeating(send, link_patience=LINK_PATIENCE)
    return repeating(send, link_patience=0) if method in _QUESTIONS else send()


T = TypeVar("T")

_RESTARTS = 5  # In a row, with nothing new in between.
_LONGEST_PAUSE = 5


def resuming(open_stream: Callable[[], Stream[T]]) -> Iterator[T]:
    """`open_stream` has to begin where the last item ended."""
    patience = _Patience()
    while True:
        try:
            with open_stream() as stream, abandonable(stream):
                for number, item in enumerate(stream):
                    if number:  # The first item only repeats the present state.
                        patience = _Patience()
                    yield item
            return
        except EngineLost as error:
            patience.bear(error)


def repeating(call: Callable[[], T], *, link_patience: float = math.inf) -> T:
    """Make a call that does no harm when it is made twice. A lost link is awaited for `link_patience` seconds."""
    patience, deadline = _Patience(), time.time() + link_patience
    while True:
        try:
            return call()
        except EngineLost as error:
            patience.bear(error)
            if isinstance(error, LinkLost) and time.time() >= deadline:  # A laptop may have slept in that pause.
                raise


class _Patience:
    """A link that has worked is awaited for as long as it takes, since laptops sleep."""

    def __init__(self) -> None:
        self._restarts = 0
        self._pause = 0.0

    def bear(self, error: EngineLost) -> None:
        if isinstance(error, LinkLost):
            pause(self._pause)
            self._pause = min(_LONGEST_PAUSE, 2 * self._pause + 0.25)
            return
        self._restarts += 1
        if self._restarts > _RESTARTS or isinstance(error, EngineFrozen):
            raise error
