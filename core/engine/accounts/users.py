"""Tracks which user names are separate people. All other names count as the engine's own user."""

import contextlib

import msgspec
from msgspec.structs import replace

from core.store.records import Store
from skytui.model.errors import EngineError
from skytui.model.requests import Caller

_FACT = "named_users"


class Users:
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
