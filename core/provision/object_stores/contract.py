"""The interface to a bucket, whichever store it is in. Failures are ProviderErrors."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Literal, NamedTuple, Protocol

AccessMethod = Literal["identity", "credentials", "public"]  # How a node accesses a bucket.
REMOTE = "bucket"


class ProbeResult(Enum):
    MISSING = auto()
    DENIED = auto()
    EMPTY = auto()
    FILLED = auto()


class StoredObject(NamedTuple):
    size: int
    modified: float
    md5: str = ""  # In hex, where the store knows it.


@dataclass(frozen=True)
class Remote:
    """An rclone remote. The files go to a private folder, in which it runs; the variables hold no secret."""

    options: dict[str, str] = field(repr=False)
    files: dict[str, str] = field(default_factory=dict, repr=False)
    variables: dict[str, str] = field(default_factory=dict)
    expires: bool = False  # If so, the files have to be replaced while it is mounted.
    valid_until: float | None = None  # The credentials in the options expire then, and only a new mount replaces them.

    @property
    def config(self) -> str:
        lines = (f"{name} = {' '.join(value.split())}\n" for name, value in self.options.items() if value)
        return f"[{REMOTE}]\n{''.join(lines)}"


class Handle(Protocol):
    """Accesses one location, with the caller's credentials or with none. Every call may be repeated."""

    @property
    def endpoint(self) -> str:
        """The same name at another endpoint is another bucket."""

    async def probe(self) -> ProbeResult:
        """EMPTY and FILLED refer to the location's path, not to the whole bucket."""

    async def create(self, region: str | None) -> None: ...

    async def set_tags(self, tags: Mapping[str, str]) -> None: ...

    async def origin(self) -> str:
        """Return what tells it from a later bucket of the same name: the home in its tags, or its creation time."""

    async def objects(self) -> dict[str, StoredObject]: ...

    async def upload(self, key: str, path: str) -> None: ...

    async def delete(self) -> None:
        """Delete the bucket with all that it holds."""

    async def remote(self, way: AccessMethod) -> Remote: ...
