"""Opens an SSH connection to a machine that was made for a cluster, and says plainly why when it cannot."""

import asyncio
import errno
import os
import socket
from collections.abc import Callable
from typing import Any, cast

import asyncssh
from msgspec.structs import replace

from core.remote import keys
from core.remote.kube import tunnel
from core.remote.programs import caller_environment
from core.remote.target import SshTarget
from skytui.model.errors import AccessDenied, HostRefused, Unreachable
from skytui.model.requests import Caller
from skytui.sanitise import one_line

# AES-GCM comes first, since it moves twice the bytes of asyncssh's default for the same CPU time.
_CIPHERS = "^aes128-gcm@openssh.com"
_STDIN, _STDOUT = 0, 1
_KEPT = 300


class Connection:
    def __init__(self, ssh: asyncssh.SSHClientConnection, target: SshTarget) -> None:
        self.ssh = ssh
        self.target = target  # It has the host key that was seen.

    async def start(self, command: str) -> asyncssh.SSHClientProcess[bytes]:
        return await self.ssh.create_process(command, encoding=None)

    async def open_port(self, host: str, port: int) -> tuple[asyncssh.SSHReader[bytes], asyncssh.SSHWriter[bytes]]:
        return await self.ssh.open_connection(host, port)

    def is_closed(self) -> bool:
        return self.ssh.is_closed()

    def close(self) -> None:
        self.ssh.abort()


async def connect(target: SshTarget, caller: Caller, timeout: float) -> Connection:
    try:
        client_keys = asyncssh.load_keypairs(list(target.identity_files))
    except (OSError, ValueError) as error:
        raise AccessDenied(f"{target}: cannot read the key file {target.identity_files[0]} ({error}).") from error
    changed = HostRefused(f"{target}: host key changed, so this may be another machine.")
    try:
        pinned = [asyncssh.import_public_key(target.host_key)] if target.host_key else []
    except ValueError:  # A damaged key matches none.
        raise changed from None
    proxy = Proxy(target.proxy_command, caller) if target.proxy_command else None
    forwarded = await tunnel.open_socket(target.pod, target.port, caller) if target.pod else None
    try:
        async with asyncio.timeout(timeout):
            ssh = await asyncssh.connect(
                target.host,
                target.port,
                username=target.user,
                sock=forwarded,
                tunnel=proxy,
                config=None,
                known_hosts=(pinned, [], []) if pinned else None,
                x509_trusted_certs=None,
                client_keys=client_keys or None,
                agent_path=None,
                gss_host=None,
                preferred_auth="publickey",
                encryption_algs=_CIPHERS,
                compression_algs=None,
                keepalive_interval=timeout / 2,
                keepalive_count_max=3,
            )
    except asyncssh.HostKeyNotVerifiable as error:
        raise changed from error
    except asyncssh.KeyExchangeFailed as error:
        raise changed if pinned and "host key" in error.reason else HostRefused(f"{target}: {error.reason}.") from error
    except asyncssh.PermissionDenied as error:
        raise AccessDenied(f"{target}: key rejected (tried {', '.join(target.identity_files)}).") from error
    except (OSError, asyncssh.Error) as error:
        if proxy and proxy.last_error:
            cause = _network_error(target, error, timeout).message
            raise Unreachable(f"{cause} The command said: {proxy.last_error}.") from error
        raise _network_error(target, error, timeout) from error
    shown = ssh.get_server_host_key()
    return Connection(ssh, replace(target, host_key=shown and keys.public_text(shown)))


def _network_error(target: SshTarget, error: OSError | asyncssh.Error, timeout: float) -> Unreachable:
    if isinstance(error, TimeoutError):
        return Unreachable(f"{target}: timed out after {timeout:g} s.")
    if isinstance(error, socket.gaierror):
        kind = Unreachable if error.errno == socket.EAI_AGAIN else HostRefused
        return kind(f"{target}: no such host ({error.strerror}).", fix="Check the name, and your network or VPN.")
    if isinstance(error, OSError):
        refused = error.errno == errno.ECONNREFUSED or f"[Errno {errno.ECONNREFUSED}]" in str(error)
        cause = "connection refused" if refused else os.strerror(error.errno).lower() if error.errno else str(error)
        return Unreachable(f"{target}: {cause}.")
    through = " through its ProxyCommand" if target.proxy_command else ""
    return Unreachable(f"{target}: {error.reason.lower()}{through}.")


class Proxy(asyncio.SubprocessProtocol):
    """Carries one SSH connection through a ProxyCommand, as both its `tunnel` and its transport.

    asyncssh's own way takes the command's stderr for part of the stream, and its closing for the end of the connection.
    """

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
