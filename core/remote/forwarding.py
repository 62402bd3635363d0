"""Forwards a loopback port to a node. Each connection uses the current link, so forwards outlive outages."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable

import asyncssh

from core.remote.concurrency import each
from core.remote.connection import Connection
from core.remote.ssh_logins.master import Master
from skytui.model.errors import BadInput, SkytuiError

Streams = tuple[asyncio.StreamReader | asyncssh.SSHReader[bytes], asyncio.StreamWriter | asyncssh.SSHWriter[bytes]]
Connect = Callable[[], Awaitable[Connection | Master]]


@contextlib.asynccontextmanager
async def forward(
    connection: Connect, remote_port: int, local_port: int | None, *, same_machine: bool
) -> AsyncIterator[int]:
    """Yield the local port: the one asked for, or else the remote one's number if that is free."""
    if not all(0 < port < 65536 for port in (remote_port, local_port or 1)):
        raise BadInput("Ports go from 1 to 65535.")
    if same_machine and local_port == remote_port:
        raise BadInput(f"The node is this machine, so port {remote_port} is already at 127.0.0.1:{remote_port}.")
    clients: set[asyncio.StreamWriter] = set()

    async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        clients.add(writer)
        with contextlib.suppress(OSError, asyncssh.Error, SkytuiError), contextlib.closing(writer):
            await join((reader, writer), await (await connection()).open_port("localhost", remote_port))
        clients.discard(writer)

    try:
        server = await asyncio.start_server(relay, "127.0.0.1", local_port or (0 if same_machine else remote_port))
    except OSError as error:
        if local_port:
            raise BadInput(
                f"Cannot listen on port {local_port}: it is taken or reserved.", fix="Choose another."
            ) from error
        server = await asyncio.start_server(relay, "127.0.0.1", 0)
    try:
        yield server.sockets[0].getsockname()[1]
    finally:
        server.close()
        for client in clients:
            client.transport.abort()


async def join(near: Streams, far: Streams) -> None:
    """Carry bytes both ways until both have ended or one breaks, and then close the far end."""
    with contextlib.suppress(OSError, asyncssh.Error), contextlib.closing(far[1]):
        await each([_pump(near[0], far[1]), _pump(far[0], near[1])])


async def _pump(
    source: asyncio.StreamReader | asyncssh.SSHReader[bytes], sink: asyncio.StreamWriter | asyncssh.SSHWriter[bytes]
) -> None:
    while data := await source.read(1 << 16):
        sink.write(data)
        await sink.drain()
    sink.write_eof()
