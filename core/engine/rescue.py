"""Serves a home whose database is damaged. It finds and ends machines, and refuses calls that need records."""

import asyncio
import contextlib
import signal
import time
from collections.abc import Callable

from core.engine.context import EngineContext
from core.engine.rpc.infra import InfraCalls
from core.engine.rpc.orphans import OrphanSearch
from core.engine.rpc.server import Server, Sockets
from core.remote.concurrency import is_set_within
from core.store import damage
from core.store.records import Store
from skytui.home import Home
from skytui.model.errors import DatabaseDamaged
from skytui.model.requests import Caller

_TICK = 1


class Rescue:
    def __init__(self, home: Home, refusal: DatabaseDamaged, starter: Caller, *, foreground: bool) -> None:
        self._home = home
        self._foreground = foreground
        self._stamp = damage.stamp(home.database)
        engine = EngineContext(home, Store(home.database, blank=True))
        self._idle_timeout = engine.context(starter).settings.engine.idle_timeout
        handlers = [OrphanSearch(engine, unreadable=refusal.message), InfraCalls(engine)]
        self._server = Server(handlers, lambda: asyncio.sleep(0), foreground=foreground, refusal=refusal)
        self._sockets = Sockets(home, self._server, engine.admit, starter, self._is_replaced)

    async def run(self, on_ready: Callable[[], None]) -> None:
        server = self._server
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, server.stop.set)
        with contextlib.closing(self._sockets):
            await self._sockets.listen()
            on_ready()
            calls, used_at = 0, time.time()
            while not await is_set_within(server.stop, _TICK) and self._home.engine_lock.exists():
                await self._sockets.listen()
                if self._foreground or server.clients or calls != server.calls:
                    calls, used_at = server.calls, time.time()
                if time.time() - used_at > self._idle_timeout or (self._is_replaced() and not server.clients):
                    return

    def _is_replaced(self) -> bool:
        return damage.stamp(self._home.database) != self._stamp
