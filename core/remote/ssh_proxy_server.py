"""Relays SSH to a node, so that a client on another machine needs neither the node's keys nor its network.

It asks for no credentials: it speaks only on a connection to the engine, which the user has already logged in for.
"""

import asyncio
import contextlib
import socket
from collections.abc import Awaitable, Callable

import asyncssh

from core.agent.containers import shell
from core.remote import sessions
from core.remote.forwarding import Streams, join
from core.remote.generated_config import quoted
from core.remote.ssh_logins.master import Master


async def serve(client: Streams, node: Master, container_of: str | None) -> None:
    """With `container_of`, a node's id, the login is the host's but sessions run in that node's container."""
    ours, theirs = socket.socketpair()
    with contextlib.ExitStack() as ending, contextlib.suppress(OSError, asyncssh.Error):
        ending.callback(node.close)
        carrying = asyncio.create_task(join(client, await asyncio.open_connection(sock=theirs)))
        ending.callback(carrying.cancel)
        server = await asyncssh.run_server(
            ours,
            config=None,
            server_factory=lambda: _Server(node, container_of, ending),
            server_host_keys=[asyncssh.generate_private_key("ssh-ed25519")],
            gss_host=None,
            encoding=None,
            line_editor=False,
            agent_forwarding=False,
            compression_algs=None,
        )
        ending.callback(server.close)
        node.ended.add_done_callback(lambda _: server.close())
        await carrying


class _Server(asyncssh.SSHServer):
    def __init__(self, node: Master, container_of: str | None, ending: contextlib.ExitStack) -> None:
        self._node, self._container_of, self._ending = node, container_of, ending

    def connection_made(self, conn: asyncssh.SSHServerConnection) -> None:
        self._client = conn

    def begin_auth(self, username: str) -> bool:
        return False

    def session_requested(self) -> asyncssh.SSHServerSession[bytes]:
        return _Session(self._run, None, 0, False)

    async def _run(self, session: sessions.Session) -> None:
        flags = ["-qenone", "-T" if session.term_type is None else "-tt"]
        wanted = session.subsystem or session.command or ""
        if self._container_of:
            wanted = shell.command_line(self._container_of, "internal-sftp" if session.subsystem else wanted)
        elif session.subsystem:
            flags.append("-s")
        if session.env:
            flags.append("-oSetEnv=" + " ".join(quoted(f"{name}={value}") for name, value in session.env.items()))
        command = self._node.command(*flags) + ([wanted] if wanted else [])
        await sessions.run(session, command, self._node.environment, hangs_up=True)

    def connection_requested(
        self, dest_host: str, dest_port: int, orig_host: str, orig_port: int
    ) -> Callable[..., Awaitable[None]]:
        async def carry(reader: asyncssh.SSHReader[bytes], writer: asyncssh.SSHWriter[bytes]) -> None:
            with contextlib.suppress(OSError), contextlib.closing(writer):
                await join((reader, writer), await self._node.open_port(dest_host, dest_port))

        return carry

    async def server_requested(self, listen_host: str, listen_port: int) -> asyncssh.SSHListener | bool:
        async def carry(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            with contextlib.suppress(asyncssh.Error), contextlib.closing(writer):
                await join((reader, writer), await self._client.open_connection(listen_host, port, "localhost", 1))

        here = self._node.new_socket()
        ends = f"[{listen_host or '*'}]:{listen_port}:{here}"
        self._ending.callback(here.unlink, missing_ok=True)
        self._ending.callback((await asyncio.start_unix_server(carry, here)).close)
        try:
            port = int(await self._node.forward("-R", ends, here) or listen_port)
        except OSError:
            return False
        return _Listener(port, lambda: self._node.cancel_forward("-R", ends))


class _Session(asyncssh.SSHServerProcess[bytes]):
    """Passes subsystems on to the node. asyncssh would otherwise serve sftp from the engine's own files."""

    def subsystem_requested(self, subsystem: str) -> bool:
        return True

    def session_started(self) -> None:
        channel = self.channel
        errors = asyncssh.SSHWriter(self, channel, asyncssh.EXTENDED_DATA_STDERR)
        running = self._start_process(asyncssh.SSHReader(self, channel), asyncssh.SSHWriter(self, channel), errors)
        assert running
        channel.get_connection().create_task(running)


class _Listener(asyncssh.SSHListener):
    def __init__(self, port: int, cancel: Callable[[], None]) -> None:
        super().__init__()
        self._port, self._cancel = port, cancel

    def get_port(self) -> int:
        return self._port

    def close(self) -> None:
        self._cancel()

    async def wait_closed(self) -> None:
        pass
