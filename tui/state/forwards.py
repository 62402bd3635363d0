"""Ports forwarded to this machine. They last as long as the app, also over a restart of the engine."""

import asyncio
import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

from skytui.background import in_thread
from skytui.client.stream import Stream
from skytui.model.cluster import Cluster
from skytui.model.errors import EngineLost, SkytuiError
from skytui.model.feed import Forward

if TYPE_CHECKING:
    from tui.window import Window

_PAUSE = 0.25  # Seconds between looks at whether the engine is back.


def address(forward: Forward) -> str:
    return f"http://localhost:{forward.local_port}"


def describe(forward: Forward) -> str:
    return f"{address(forward)} → {forward.cluster}:{forward.remote_port}"


class Forwards:
    def __init__(self, app: "Window") -> None:
        self.open: dict[Forward, Stream[Forward]] = {}
        self._app = app

    async def add(self, cluster: Cluster, remote_port: int, local_port: int | None) -> Forward:
        """Forward a port, and return once it listens."""
        forward, stream, rest = await self._listen(cluster, remote_port, local_port)
        self.open[forward] = stream
        self._app.spawn(self._hold(cluster, forward, stream, rest))
        return forward

    async def _listen(
        self, cluster: Cluster, remote_port: int, local_port: int | None
    ) -> tuple[Forward, Stream[Forward], Iterator[Forward]]:
        stream = await in_thread(lambda: self._app.client.forward(cluster.id, remote_port, local_port))
        items = iter(stream)
        forward = await in_thread(lambda: next(items, None))
        if forward is None:
            raise SkytuiError(f"Port {remote_port} of {cluster.name} could not be forwarded.")
        return forward, stream, items

    async def _hold(self, cluster: Cluster, forward: Forward, stream: Stream[Forward], rest: Iterator[Forward]) -> None:
        why = ""
        try:
            while await _ends_with_the_engine(rest) and (again := await self._reopen(cluster, forward, stream)):
                stream, rest = again
        except SkytuiError as error:
            why = error.message
        if self.open.get(forward) is stream:
            del self.open[forward]
            self._app.say(f"No longer forwarding {describe(forward)}. {why}", "error")

    async def _reopen(
        self, cluster: Cluster, forward: Forward, lost: Stream[Forward]
    ) -> tuple[Stream[Forward], Iterator[Forward]] | None:
        """Listen on the same port once the engine is back. Return None if the user has closed it meanwhile."""
        while self.open.get(forward) is lost:
            await asyncio.sleep(_PAUSE)
            if self._app.engine.connected:
                with contextlib.suppress(EngineLost):
                    _, stream, rest = await self._listen(cluster, forward.remote_port, forward.local_port)
                    if self.open.get(forward) is lost:
                        self.open[forward] = stream
                    else:
                        stream.close()
                    return stream, rest
        return None

    def close(self, forward: Forward) -> None:
        if stream := self.open.pop(forward, None):
            stream.close()

    def close_all(self) -> None:
        for forward in list(self.open):
            self.close(forward)


async def _ends_with_the_engine(items: Iterator[Forward]) -> bool:
    try:
        await in_thread(lambda: list(items))
    except EngineLost:
        return True
    return False
