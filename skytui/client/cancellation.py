"""Lets one thread end the waits of another, for a timeout or a cancelled coroutine. The engine's work goes on."""

import contextlib
import threading
import time
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from skytui.client.stream import Stream

_cancel_tokens: ContextVar[tuple["CancelToken", ...]] = ContextVar("cancel_tokens", default=())


class WaitCancelled(Exception):
    pass


class CancelToken:
    def __init__(self) -> None:
        self.cancelled = False
        self.streams: set[Stream[Any]] = set()
        self.lock = threading.Lock()

    def cancel(self) -> None:
        with self.lock:
            self.cancelled = True
            for stream in self.streams:
                stream.close()

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        token = _cancel_tokens.set((*_cancel_tokens.get(), self))
        try:
            yield
        finally:
            _cancel_tokens.reset(token)


@contextlib.contextmanager
def cancellable(stream: Stream[Any]) -> Iterator[None]:
    """Close the stream when a token is cancelled, and raise WaitCancelled so that this is not taken for its end."""
    cancel_tokens = _cancel_tokens.get()
    for cancel_token in cancel_tokens:
        with cancel_token.lock:
            cancel_token.streams.add(stream)
            if cancel_token.cancelled:
                stream.close()
    try:
        yield
    finally:
        for cancel_token in cancel_tokens:
            with cancel_token.lock:
                cancel_token.streams.discard(stream)
    if any(cancel_token.cancelled for cancel_token in cancel_tokens):
        raise WaitCancelled


def pause(seconds: float) -> None:
    """Sleep, but raise WaitCancelled as soon as a token is cancelled."""
    deadline = time.monotonic() + seconds
    while not any(cancel_token.cancelled for cancel_token in _cancel_tokens.get()):
        if time.monotonic() >= deadline:
            return
        time.sleep(0.05)
    raise WaitCancelled
