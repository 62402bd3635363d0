"""What the engine does with a bucket, whichever store it is in. Failures are ProviderErrors."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Literal, NamedTuple, Protocol

Way = Literal["identity", "credentials", "public"]  # By which a node gets at a bucket.
REMOTE = "bucket"


class Sight(Enum):
    MISSING = auto()
    DENIED = auto()
    EMPTY = auto()
    FILLED = auto()


class Stored(NamedTuple):
    size: int
    modified: float
    md5: str = ""  # In hex, where the store knows it.


@dataclass(frozen=True)
class Remote:
    """What rclone needs. The files go to a private folder, in which it runs; the variables hold no secret."""

    options: dict[str, str] = field(repr=False)
    files: dict[str, str] = field(default_factory=dict, repr=False)
    variables: dict[str, str] = field(default_factory=dict)
    expires: bool = False  # Then the files are to be replaced while it is mounted.
    valid_until: float | None = None  # For credentials in the options, which only a new mount can replace.

    @property
    def config(self) -> str:
        lines = (f"{name} = {' '.join(value.split())}\n" for name, value in self.options.items() if value)
        return f"[{REMOTE}]\n{''.join(lines)}"


class Handle(Protocol):
    """On one location, with the caller's credentials or with none. Every call may be repeated."""

    @property
    def endpoint(self) -> str:
        """The same name at another endpoint is another bucket."""

    async def look(self) -> Sight:
        """EMPTY and FILLED are said of the location's path."""

    async def create(self, region: str | None) -> None: ...

    async def mark(self, tags: Mapping[str, str]) -> None: ...

    async def origin(self) -> str:
        """What tells it from a later bucket of the same name: the home in its tags, or else when it was made."""

    async def objects(self) -> dict[str, Stored]: ...

    async def upload(self, key: str, path: str) -> None: ...

    async def delete(self) -> None:
        """With all that it holds."""

    async def remote(self, way: Way) -> Remote: ...
