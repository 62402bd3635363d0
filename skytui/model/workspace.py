"""A workspace: a named part of the config that chooses accounts, and that records are filed under."""

from typing import Any, Protocol

from msgspec import Struct

DEFAULT = "default"


class Workspace(Struct, frozen=True):
    """A workspace as it was when something was made in it."""

    name: str = DEFAULT
    layer: dict[str, Any] = {}  # Its own keys and those that choose accounts, which replace the files' values.
    accounts: dict[str, str] = {}  # The account of later launches, by cloud or cloud/context. "" is unknown.


class Owned(Protocol):
    @property
    def owner(self) -> str: ...

    @property
    def workspace(self) -> str: ...


class UserContext(Struct, frozen=True, kw_only=True):
    user: str = ""
    named_users: frozenset[str] = frozenset()  # Every other name is that of the engine's own account.
    workspace: str | None = DEFAULT  # None while the config cannot be read.
    source: str = ""  # What made it the active one.
    problem: str = ""  # Why nothing can be made in it.
    workspaces: tuple[str, ...] = (DEFAULT,)  # Those of the config, and those that still have records.
    warnings: tuple[str, ...] = ()  # Warnings about the home itself.

    def person(self, name: str) -> str:
        """Return a key that is the same for all the user names of one person."""
        return name if name in self.named_users else ""

    def owns(self, record: Owned) -> bool:
        return self.person(record.owner) == self.person(self.user)

    def is_in_workspace(self, record: Owned) -> bool:
        return self.workspace in (None, record.workspace)
