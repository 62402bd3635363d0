"""Keeps callers' secret variables in memory, so that a stored caller holds only a reference to them."""

import hashlib

import msgspec
from msgspec.structs import replace

from skytui.model.requests import Caller
from skytui.task.secrets import is_secret

_MOST_RECENT = 4


class Credentials:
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
