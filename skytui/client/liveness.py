"""Tells an engine that is frozen from a call that rightly takes long.

No call has a time limit. Whenever one has been quiet for a while, the engine gets a question that it answers at once.
"""

import select
import socket
import threading
import time
from collections.abc import Callable

from skytui.model.errors import EngineFrozen

QUIET = 2
# A wait calls it after each QUIET seconds. It raises EngineFrozen to end the wait.
OnSilence = Callable[[], None]


def keep_waiting() -> None:
    pass


def await_socket(connection: socket.socket, event: int, on_silence: OnSilence) -> None:
    poller = select.poll()
    poller.register(connection, event)
    while not poller.poll(QUIET * 1000):
        on_silence()


class LivenessCheck:
    """Shares one question among the calls that wait, of which a sweep has thousands."""

    def __init__(self, ask: Callable[[], object]) -> None:
        self._ask = ask
        self._lock = threading.Lock()
        self._known_at = -float(QUIET)
        self._failure: EngineFrozen | None = None

    def check(self) -> None:
        began = time.monotonic()
        with self._lock:
            if self._known_at < began - (0 if self._failure else QUIET):
                try:
                    self._ask()
                    self._failure = None
                except EngineFrozen as error:
                    self._failure = error
                self._known_at = time.monotonic()
            if self._failure:
                raise EngineFrozen(self._failure.message, fix=self._failure.fix)
