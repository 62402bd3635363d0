"""Tracks the things that outlive their clusters, such as managed jobs, and so keep buckets and volumes in use."""

from collections.abc import Iterable
from typing import NamedTuple, Protocol

from skytui.model.cluster import Cluster


class Owner(NamedTuple):
    id: str  # Buckets store it, so it starts with its kind and is never used again: "job/4".
    name: str  # The user sees this: "managed job 4".
    batch: str = ""  # The owners of one batch upload a bucket's sources only once. It has no spaces.


class OwnerKind(Protocol):
    """Answers for one kind of owner, and only for those that have not ended."""

    def all(self) -> Iterable[Owner]: ...

    def find(self, owner_id: str) -> Owner | None: ...

    def of_cluster(self, cluster: Cluster) -> Owner | None: ...

    def mounting(self, volume: str) -> Iterable[Owner]:
        """Return those that will mount this volume again, though they may have no cluster just now."""


class Owners:
    def __init__(self) -> None:
        self._kinds: list[OwnerKind] = []

    def register(self, kind: OwnerKind) -> None:
        self._kinds.append(kind)

    def find(self, owner_ids: Iterable[str]) -> list[Owner]:
        return [owner for owner_id in owner_ids for kind in self._kinds if (owner := kind.find(owner_id))]

    def of_cluster(self, cluster: Cluster) -> list[Owner]:
        return [owner for kind in self._kinds if (owner := kind.of_cluster(cluster))]

    def mounting(self, volume: str) -> list[Owner]:
        return [owner for kind in self._kinds for owner in kind.mounting(volume)]

    def batches(self) -> set[str]:
        return {owner.batch for kind in self._kinds for owner in kind.all()}
