"""The keys that we log in with, and those that we expect of a host."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator
from pathlib import Path
from typing import NamedTuple

import asyncssh

from core.agent.folder import write_file
from core.remote.programs import run_program
from core.remote.target import SshTarget
from skytui.model.requests import Caller

_UNREADABLE = (OSError, ValueError)  # asyncssh's own import errors are ValueErrors.


class TrustedKeys(NamedTuple):
    hosts: list[asyncssh.SSHKey]
    authorities: list[asyncssh.SSHKey]
    revoked: list[asyncssh.SSHKey]


class Flaw(NamedTuple):
    """Says why a key file cannot be used."""

    cause: str
    fix: str


class Identities(NamedTuple):
    keys: list[asyncssh.SSHKeyPair]
    unusable: dict[str, Flaw]  # By path.


def own_key(path: Path) -> str:
    """Make the key if there is none, and return its public half."""
    if not path.exists():
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_file(str(path), asyncssh.generate_private_key("ssh-ed25519").export_private_key())
    return public_text(asyncssh.read_private_key(path))


def public_text(key: asyncssh.SSHKey) -> str:
    return " ".join(key.export_public_key().decode().split()[:2])


async def known_keys(target: SshTarget, caller: Caller) -> tuple[TrustedKeys, str | None]:
    """What the user's known_hosts files say of this host, and the first file that says anything."""
    trusted, source = TrustedKeys([], [], []), None
    for path in filter(os.path.isfile, target.known_hosts_files):
        found = await run_program(caller, "ssh-keygen", "-F", target.known_hosts_name, "-f", path, limit=30)
        for words in (line.split() for line in found.output.splitlines() if line and not line.startswith("#")):
            marked = {"@cert-authority": trusted.authorities, "@revoked": trusted.revoked}.get(words[0])
            with contextlib.suppress(*_UNREADABLE):
                key = asyncssh.import_public_key(" ".join(words[1 if marked is None else 2 :][:2]))
                (trusted.hosts if marked is None else marked).append(key)
                source = source or path
    return trusted, source


@contextlib.asynccontextmanager
async def identities(target: SshTarget, caller: Caller) -> AsyncIterator[Identities]:
    """The named keys first, since a server allows few tries and an agent may hold many."""
    loaded, unusable, named = await asyncio.to_thread(_read_identity_files, target)
    socket = target.identity_agent or caller.agent_socket
    if socket in (None, "none"):
        yield Identities(loaded, unusable)
        return
    async with asyncssh.SSHAgentClient(str(socket)) as agent:
        held: list[asyncssh.SSHKeyPair] = []
        with contextlib.suppress(*_UNREADABLE, asyncssh.Error):
            held += await agent.get_keys()
        in_agent = {key.key_public_data for key in held}
        unusable = {path: flaw for path, flaw in unusable.items() if named.get(path) not in in_agent}
        have = {key.public_data for key in loaded}
        held = [key for key in held if key.public_data not in have]
        preferred = [key for key in held if key.key_public_data in named.values()]
        others = [] if target.identities_only else [key for key in held if key not in preferred]
        yield Identities([*loaded, *preferred, *others], unusable)


def _read_identity_files(target: SshTarget) -> tuple[list[asyncssh.SSHKeyPair], dict[str, Flaw], dict[str, bytes]]:
    """Return the keys that load, the flaws of the other files, and each file's public key where that is known."""
    loaded: list[asyncssh.SSHKeyPair] = []
    unusable, named = {}, {}
    certificates = [path for path in target.certificate_files if os.path.isfile(path)]
    for path in target.identity_files:
        for public in (f"{path}.pub", path):
            with contextlib.suppress(*_UNREADABLE):
                named[path] = asyncssh.read_public_key(public).public_data
        try:
            loaded += asyncssh.load_keypairs([path], certlist=certificates, unsafe_skip_rsa_key_validation=True)
        except _UNREADABLE:
            unusable[path] = _flaw_of(path)
    return loaded, unusable, named


def _flaw_of(path: str) -> Flaw:
    fix = "Correct identity_file or your SSH config, or put the private key there."
    try:
        content = Path(path).read_bytes()
    except FileNotFoundError:
        return Flaw("does not exist", fix)
    except OSError as error:
        return Flaw(f"cannot be read ({error.strerror})", fix)
    if b"PRIVATE KEY-----" in content:
        return Flaw("cannot be read without a passphrase", "Load it with `ssh-add`.")
    return Flaw("is not a private key", fix)
