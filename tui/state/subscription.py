"""Follows one of the engine's streams for a screen, also over a restart of the engine."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Generic, TypeVar

from skytui.background import from_thread, in_thread
from skytui.client.stream import Stream
from skytui.model.errors import EngineLost, SkytuiError

if TYPE_CHECKING:
    from tui.window import Window

T = TypeVar("T")
_BATCH = 0.05  # Seconds for which items gather, so that a burst costs one frame.
_PAUSE = 0.5  # Seconds between looks at whether the engine is back.


class Subscription(Generic[T]):
    def __init__(self, app: "Window", connect: Callable[[], Stream[T]], take: Callable[[T], None]) -> None:
        self.error = ""  # Why the engine refused.
        self._app, self._connect, self._take = app, connect, take
        self._loop = asyncio.get_running_loop()
        self._waiting: deque[T] = deque()
        self._stream: Stream[T] | None = None
        self._closed = threading.Event()
        self._following = asyncio.create_task(self._follow())

    def close(self) -> None:
        self._closed.set()
        self._following.cancel()
        if self._stream:
            self._stream.close()

    async def _follow(self) -> None:
        with self._app.reporting_errors():
            while True:
                try:
                    if self._app.engine.connected:
                        return await in_thread(self._read)
                except EngineLost:
                    pass
                except SkytuiError as error:
                    self.error = str(error)
                    return self._app.redraw()
                await asyncio.sleep(_PAUSE)

    def _read(self) -> None:
        with self._connect() as self._stream:
            if self._closed.is_set():
                return
            for item in self._stream:
                self._waiting.append(item)
                from_thread(self._loop, self._loop.call_later, _BATCH, self._deliver)

    def _deliver(self) -> None:
        if self._waiting and not self._closed.is_set():
            with self._app.reporting_errors():
                while self._waiting:
                    self._take(self._waiting.popleft())
            self._app.call_later(self._app.redraw)
