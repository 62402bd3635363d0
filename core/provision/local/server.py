"""Serves SSH for a local node, on loopback and with keys only, until the node is stopped or removed."""

import asyncio
import contextlib
import os
import shutil
import signal
import socket
import sys
from pathlib import Path

import asyncssh

from core.agent.base.folder import NodeFolder, read_json, write_json
from core.agent.base.processes import NODE_MARK, take_own_name
from core.remote import sessions

_CHECK_INTERVAL = 0.5


class _Server(asyncssh.SSHServer):
    def __init__(self, folder: NodeFolder) -> None:
        self._key_files = [Path(folder.root, "client_key.pub"), Path(folder.home, ".ssh/authorized_keys")]

    def connection_made(self, conn: asyncssh.SSHServerConnection) -> None:
        self._connection = conn

    def begin_auth(self, username: str) -> bool:
        lines = [line for path in self._key_files if path.exists() for line in path.read_text("latin-1").splitlines()]
        # asyncssh knows the parts of `restrict`, but not the word.
        limited = "no-port-forwarding,no-agent-forwarding,no-X11-forwarding,no-pty "
        text = "\n".join(
            limited + line.removeprefix("restrict ") if line.startswith("restrict ") else line for line in lines
        )
        with contextlib.suppress(ValueError):
            self._connection.set_authorized_keys(asyncssh.import_authorized_keys(text))
        return True

    def connection_requested(self, dest_host: str, dest_port: int, orig_host: str, orig_port: int) -> bool:
        return True

    def server_requested(self, listen_host: str, listen_port: int) -> bool:
        return listen_host in ("localhost", "127.0.0.1", "::1")


class _Files(asyncssh.SFTPServer):
    def exit(self) -> None:
        self.channel.exit(0)  # Without a status, scp takes the transfer for failed.


async def _run_session(session: sessions.Session, environment: dict[str, str]) -> None:
    # It is always bash, since the user's own shell would find an empty HOME and offer to set itself up.
    bash = shutil.which("bash") or "/bin/sh"
    command = [bash, "--norc", "-c", session.command] if session.command else [bash]
    client, server = session.get_extra_info("peername"), session.get_extra_info("sockname")
    environment |= {"SHELL": bash, "SSH_CONNECTION": f"{client[0]} {client[1]} {server[0]} {server[1]}"}
    if session.subsystem:
        session.exit(1)
    else:
        await sessions.run(session, command, environment)


async def _serve(folder: NodeFolder, listener: socket.socket) -> None:
    await asyncssh.listen(
        sock=listener,
        config=None,
        server_factory=lambda: _Server(folder),
        server_host_keys=[f"{folder.root}/host_key"],
        process_factory=lambda process: _run_session(process, {**os.environ, NODE_MARK: folder.id}),
        sftp_factory=_Files,
        gss_host=None,
        encoding=None,
        line_editor=False,
        agent_forwarding=False,
    )
    while os.path.exists(folder.server) and not read_json(folder.halted, {}).get("done"):
        await asyncio.sleep(_CHECK_INTERVAL)
    await asyncio.sleep(_CHECK_INTERVAL)  # The request that stopped the node is still being answered.
    os._exit(0)


def main() -> None:
    # A shell starts background commands with these ignored, and Ctrl-C would then do nothing in a session.
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)
    take_own_name()
    folder = NodeFolder(Path.home().name)
    listener = socket.socket(fileno=int(sys.argv[1]))
    write_json(folder.server, {"port": listener.getsockname()[1], "pid": os.getpid()})
    asyncio.run(_serve(folder, listener))
