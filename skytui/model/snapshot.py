"""A record of local files as they were at a submission."""

from msgspec import Struct

GIT_WORKDIR = ""  # Snapshots are keyed by their local path, and this stands for a git workdir's.


class Snapshot(Struct, frozen=True, kw_only=True):
    tree: str  # The digest of its manifest, in the engine's store.
    root: str = ""  # Contents that were too large to be copied into the store are read from here, by digest.
    git_commit: str | None = None
    git_dirty: bool | None = None
    left_out: tuple[str, ...] = ()  # The credentials that it omits.
