"""Listens on the engine's two sockets: one for this machine's clients, and one to which SSH forwards remote ones."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

import msgspec
from msgspec.structs import replace

from core.engine.rpc.server import REQUEST_LIMIT, Admit, Server
from skytui.client import wire
from skytui.home import Home
from skytui.model.errors import EngineOutdated
from skytui.model.requests import Caller

_Serve = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]


class Sockets:
    def __init__(self, home: Home, server: Server, admit: Admit, starter: Caller, is_stale: Callable[[], bool]) -> None:
        """An engine that `is_stale` is replaced by the next client on this machine."""
        self._home = home
        self._server = server
        self._admit = admit
        self._starter = starter
        self._is_stale = is_stale
        self._listeners: dict[Path, asyncio.Server] = {}

    async def listen(self) -> None:
        """Listen on the sockets that are missing. The local one is last, since it tells clients that both are there."""
        await self._listen(self._home.remote_socket(), self._serve_remote)
        await self._listen(self._home.socket(), partial(self._server.serve, self._admit_local))

    def close(self) -> None:
        for path, listener in reversed(self._listeners.items()):
            listener.close()
            path.unlink(missing_ok=True)

    async def _listen(self, path: Path, serve: _Serve) -> None:
        if path in self._listeners:
            if path.exists():
                return
            self._listeners[path].close()
        self._listeners[path] = await asyncio.start_unix_server(serve, path, limit=REQUEST_LIMIT, backlog=512)

    async def _serve_remote(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        greeting = wire.Greeting(version=wire.VERSION, pid=os.getpid(), home=str(self._home.root))
        writer.write(msgspec.json.encode(greeting) + b"\n")
        await self._server.serve(self._admit_remote, reader, writer)

    def _admit_local(self, caller: Caller) -> Caller:
        if self._is_stale():
            raise EngineOutdated("skytui's files have changed under the engine.", fix="Try again.")
        return self._admit(caller)

    def _admit_remote(self, caller: Caller) -> Caller:
        """Give a remote caller the files and credentials of the engine's own account."""
        own = self._starter
        login = {"path": own.path, "agent_socket": own.agent_socket, "variables": own.variables}
        return self._admit(replace(caller, home=own.home, cwd=own.home, is_named_user=True, remote=True, **login))
