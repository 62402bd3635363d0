"""Turns a caller into the form that may be stored: with a known user, and with its secrets kept apart."""

import contextlib
import hashlib
import re
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import msgspec
from msgspec.structs import replace

from core.agent.base.folder import write_file
from core.store import log_files
from core.store.records import Store
from core.store.spool import Spool
from skytui.config import secret_texts
from skytui.home import Home
from skytui.model.errors import DiskFull, EngineError
from skytui.model.requests import Caller
from skytui.task.secrets import is_secret, is_secret_name, url_secrets

_MOST_RECENT = 4
_FACT = "named_users"


class Credentials:
    """Keeps callers' secret variables in memory, so that a stored caller holds only a reference to them."""

    def __init__(self) -> None:
        self._secrets: dict[str, dict[str, str]] = {}
        self.recent: list[Caller] = []  # The newest is first. Their credentials may replace expired ones.

    def admit(self, caller: Caller) -> Caller:
        caller = self.withhold(caller)
        login = (caller.variables, caller.withheld)
        others = [each for each in self.recent if (each.variables, each.withheld) != login]
        self.recent = [caller, *others][:_MOST_RECENT]
        return caller

    def withhold(self, caller: Caller) -> Caller:
        """Return the caller without its secrets. The same secrets get the same reference from the next engine."""
        secrets = {name: value for name, value in caller.variables.items() if is_secret(name, value)}
        if not secrets:
            return replace(caller, withheld="")
        reference = hashlib.sha256(msgspec.json.encode(secrets, order="sorted")).hexdigest()[:12]
        self._secrets[reference] = secrets
        plain = {name: value for name, value in caller.variables.items() if name not in secrets}
        return replace(caller, variables=plain, withheld=reference)

    def are_lost(self, caller: Caller) -> bool:
        """Return whether only an earlier engine had the caller's secrets."""
        return bool(caller.withheld) and caller.withheld not in self._secrets

    def complete(self, caller: Caller) -> Caller:
        return replace(caller, variables=caller.variables | self._secrets.get(caller.withheld, {}))


class Users:
    """Tracks which user names are separate people. All other names count as the engine's own user."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.names = msgspec.json.decode(store.fact(_FACT) or "[]", type=frozenset[str])

    def admit(self, caller: Caller) -> Caller:
        if caller.is_named_user and caller.user not in self.names:
            self.names |= {caller.user}
            with contextlib.suppress(EngineError):  # On a full disk, calls still have to be answered.
                self._store.set_fact(_FACT, msgspec.json.encode(self.names).decode())
        return replace(caller, is_named_user=caller.user in self.names)

    def is_by(self, owner: str, caller: Caller) -> bool:
        return (owner if owner in self.names else "") == caller.person


def withhold_config_secrets(home: Home, spool: Spool, caller: Caller) -> Caller:
    """Return the caller with each config text that may hold a secret replaced by the name of a private file."""

    def set_aside(text: str) -> str:
        if secret_texts.is_reference(text) or not _may_hold_a_secret(text):
            return text
        content = text.encode()
        path = secret_texts.folder(home) / f"config-secret-{hashlib.sha256(content).hexdigest()[:32]}"
        if log_files.read(path, 0, size=-1) != content:
            secret_texts.unwritten[path] = text
            try:
                spool.rewrite(path, partial(_write, path, content))
            except OSError as error:
                raise DiskFull.at(home.root) from error
        return path.name

    return secret_texts.rewritten(caller, set_aside)


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(mode=0o700, exist_ok=True)
    write_file(str(path), content)
    secret_texts.unwritten.pop(path, None)


def _may_hold_a_secret(text: str) -> bool:
    """Judge the text by its words alone, since it may not parse, and a comment counts too."""
    words = set(re.findall(r"[\w-]+", text.lower()))
    return "bearer" in words or any(map(is_secret_name, words)) or bool(url_secrets(text))


def delete_unused_secrets(home: Home, store: Store, callers: Iterable[Caller]) -> None:
    """`callers` are those of the calls under way, which may be about to be stored."""
    if store.damage or store.is_in_memory:  # The database on disk may need others.
        return
    in_use = {text for caller in callers for text in (*caller.config_overrides, *caller.config_files.values())}
    for path in secret_texts.folder(home).glob("*"):
        if path.name not in in_use and not store.mentions(path.name):
            path.unlink(missing_ok=True)
