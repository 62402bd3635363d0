"""Carries an SSH connection through a ProxyCommand.

asyncssh's own way takes the command's stderr for part of the stream, and its closing for the end of the connection.
"""

import asyncio
from collections.abc import Callable
from typing import Any, cast

from core.remote.programs import caller_environment
from skytui.model.requests import Caller
from skytui.sanitise import one_line

_STDIN, _STDOUT = 0, 1
_KEPT = 300


class Proxy(asyncio.SubprocessProtocol):
    """Serves one connection, as both its `tunnel` and its transport."""

    def __init__(self, command: str, caller: Caller) -> None:
        self._command, self._caller = command, caller
        self._errors = b""

    @property
    def last_error(self) -> str:
        return one_line(self._errors.decode(errors="replace").strip().rpartition("\n")[2]).rstrip(".")

    async def create_connection(self, factory: Callable[[], asyncio.Protocol], host: str, port: int) -> tuple[Any, Any]:
        self._ssh = factory()
        command = ("/bin/sh", "-c", f"exec {self._command}")
        environment = caller_environment(self._caller) | self._caller.variables  # It may be `aws ssm`, or `gcloud`.
        await asyncio.get_running_loop().subprocess_exec(
            lambda: self, *command, env=environment, start_new_session=True
        )
        return self, self._ssh

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._process = cast(asyncio.SubprocessTransport, transport)
        self._input = cast(asyncio.WriteTransport, self._process.get_pipe_transport(_STDIN))
        self._ssh.connection_made(cast(asyncio.BaseTransport, self))

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == _STDOUT:
            self._ssh.data_received(data)
        else:
            self._errors = (self._errors + data)[-_KEPT:]

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == _STDOUT:
            self._ssh.connection_lost(exc)

    def get_extra_info(self, name: str, default: Any = None) -> Any:
        return default

    def write(self, data: bytes) -> None:
        if not self._input.is_closing():
            self._input.write(data)

    def close(self) -> None:
        self._process.close()

    abort = close
