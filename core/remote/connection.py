"""Opens one SSH connection, and says plainly why when it cannot."""

import asyncio
import contextlib
import errno
import os
import shlex
import socket

import asyncssh
from msgspec.structs import replace

from core.remote import keys
from core.remote.first_keys import FirstKeys, name_of
from core.remote.kube import tunnel
from core.remote.proxy import Proxy
from core.remote.target import SshTarget
from skytui.model.errors import AccessDenied, HostRefused, Unreachable
from skytui.model.requests import Caller

# AES-GCM first: it moves twice the bytes of asyncssh's default for the same CPU time.
_CIPHERS = "^aes128-gcm@openssh.com"
_CONNECT_ONCE = "connect once with ssh, so that your known_hosts has its new key"


class Connection:
    def __init__(self, ssh: asyncssh.SSHClientConnection, target: SshTarget, *, listed: bool) -> None:
        self.ssh = ssh
        self.target = target  # With the host keys that were seen.
        self._listed = listed  # The user's known_hosts has the host's key.

    def require_pinned_key(self, wanted: SshTarget) -> None:
        """A shared connection may have been opened by someone who had pinned no key for this host."""
        if wanted.is_users_own and not self._listed and wanted.host_key not in (None, self.target.host_key):
            raise _changed_key(wanted, "", _CONNECT_ONCE)


class _Verifier(asyncssh.SSHClient):
    """Consulted about a key that is not among the trusted ones."""

    def __init__(self, accept_new: bool, jump: Connection | None) -> None:
        self._accept_new = accept_new
        self._jump = jump
        self.offered = ""

    def validate_host_public_key(self, host: str, addr: str, port: int, key: asyncssh.SSHKey) -> bool:
        self.offered = f" ({key.get_fingerprint()})"
        return self._accept_new

    validate_host_ca_key = validate_host_public_key

    def connection_lost(self, exc: Exception | None) -> None:
        if self._jump:
            self._jump.ssh.close()


async def connect(target: SshTarget, caller: Caller, timeout: float, first_keys: FirstKeys | None = None) -> Connection:
    jump = await _connect_jump(target.jump, caller, timeout, first_keys) if target.jump else None
    try:
        return await _connect(target, jump, caller, timeout, first_keys if target.is_users_own else None)
    except BaseException:
        if jump:
            jump.ssh.close()
        raise


async def _connect_jump(target: SshTarget, caller: Caller, timeout: float, first_keys: FirstKeys | None) -> Connection:
    try:
        return await connect(target, caller, timeout, first_keys)
    except Unreachable as error:
        raise type(error)(f"jump host {error.message}", fix=error.fix) from error


async def _connect(
    target: SshTarget, jump: Connection | None, caller: Caller, timeout: float, first_keys: FirstKeys | None
) -> Connection:
    trusted, source = await keys.known_keys(target, caller)
    listed, first = bool(trusted.hosts or trusted.authorities), first_keys and first_keys.get(target)
    # Under strict checking a remembered key counts for nothing, since nobody has verified it.
    expected = None if listed else target.host_key or (None if target.must_be_known else first)
    if expected:
        with contextlib.suppress(ValueError):  # A damaged key matches none, so the host is refused with the fix.
            trusted.hosts.append(asyncssh.import_public_key(expected))
    is_new = not (listed or expected)
    verifier = _Verifier(is_new and not target.must_be_known, jump)
    unusable: dict[str, keys.Flaw] = {}
    proxy = Proxy(target.proxy_command, caller) if target.proxy_command else None
    forwarded = await tunnel.open_socket(target.pod, target.port, caller) if target.pod else None
    try:
        async with asyncio.timeout(timeout), keys.identities(target, caller) as (client_keys, unusable):
            ssh, _ = await asyncssh.create_connection(
                lambda: verifier,
                target.host,
                target.port,
                username=target.user,
                sock=forwarded,
                tunnel=jump.ssh if jump else proxy,
                config=None,
                known_hosts=tuple(trusted),
                host_key_alias=target.host_key_alias,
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
    except (asyncssh.HostKeyNotVerifiable, asyncssh.KeyExchangeFailed) as error:
        if isinstance(error, asyncssh.KeyExchangeFailed) and (is_new or "host key" not in error.reason):
            raise HostRefused(f"{target}: {error.reason}.") from error
        if is_new:
            raise _unlisted_key(target, verifier.offered) from error
        fix = _CONNECT_ONCE
        if source and listed:
            fix = f"run `{_forget(source, target.known_hosts_name)}`, then {_CONNECT_ONCE}"
        elif first_keys and not target.host_key:
            fix = f"run `{_forget(str(first_keys.path), name_of(target))}`"
        raise _changed_key(target, verifier.offered, fix) from error
    except asyncssh.PermissionDenied as error:
        raise _key_error(target, unusable) from error
    except (OSError, asyncssh.Error) as error:
        if proxy and proxy.last_words:
            cause = _network_error(target, error, timeout).message
            raise Unreachable(f"{cause} The command said: {proxy.last_words}.") from error
        raise _network_error(target, error, timeout) from error
    shown = ssh.get_server_host_key()
    seen = shown and keys.public_text(shown)
    if first_keys and seen and (first or not listed):  # A key that the user has listed replaces the remembered one.
        first_keys.keep(target, seen)
    return Connection(ssh, replace(target, host_key=seen, jump=jump and jump.target), listed=listed)


def _unlisted_key(target: SshTarget, offered: str) -> HostRefused:
    return HostRefused(
        f"{target}: its host key{offered} is not in your known_hosts, and StrictHostKeyChecking is on.",
        fix="Connect once with ssh to add it.",
    )


def _changed_key(target: SshTarget, offered: str, fix: str) -> HostRefused:
    message = f"{target}: host key changed{offered}, so this may be another machine."
    return HostRefused(message, fix=f"If the host was reinstalled, {fix}.")


def _forget(path: str, name: str) -> str:
    return shlex.join(["ssh-keygen", "-f", path, "-R", name])


def _key_error(target: SshTarget, unusable: dict[str, keys.Flaw]) -> AccessDenied:
    tried = ", ".join(path for path in dict.fromkeys(target.identity_files) if path not in unusable)
    for path, flaw in unusable.items():
        others = f", and the other keys were rejected (tried {tried})" if tried else ""
        return AccessDenied(f"{target}: the key file {path} {flaw.cause}{others}.", fix=flaw.fix)
    fix = "Check the user and identity_file, or add the right key to your SSH agent."
    return AccessDenied(f"{target}: key rejected (tried {tried or 'no key file'}).", fix=fix)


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
    through = " through its ProxyCommand" if target.proxy_command else " through its jump host" if target.jump else ""
    return Unreachable(f"{target}: {error.reason.lower()}{through}.")
