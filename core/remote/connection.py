"""Opens an SSH connection to a machine that was made for a cluster, and says plainly why when it cannot."""

import asyncio
import errno
import os
import socket

import asyncssh
from msgspec.structs import replace

from core.remote import keys
from core.remote.kube import tunnel
from core.remote.proxy import Proxy
from core.remote.target import SshTarget
from skytui.model.errors import AccessDenied, HostRefused, Unreachable
from skytui.model.requests import Caller

# AES-GCM comes first, since it moves twice the bytes of asyncssh's default for the same CPU time.
_CIPHERS = "^aes128-gcm@openssh.com"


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
