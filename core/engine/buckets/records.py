"""Holds the buckets that skytui has made, and who uses them. Only these are ever deleted."""

import asyncio
from collections import defaultdict
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from core.engine.state.clusters import Clusters
from core.engine.state.owners import Owners
from core.provision.object_stores.handles import PublicProbes
from core.provision.object_stores.locations import Location
from core.store.record_table import RecordTable
from core.store.records import Store
from skytui.model.bucket import ManagedBucket
from skytui.model.errors import WrongState
from skytui.model.requests import Caller


class BucketState(Struct, frozen=True, kw_only=True):
    """Holds what only the engine knows of a bucket."""

    location: Location
    endpoint: str
    caller: Caller  # A deletion without a caller uses the latest one.
    origin: str | None = None  # The store reported this once the bucket was marked.
    clusters: tuple[str, ...] = ()
    owners: tuple[str, ...] = ()  # The ids of the managed jobs and pools that use it.
    uploads_done: tuple[str, ...] = ()  # One upload serves a whole batch of managed jobs, and their recoveries.

    def require_endpoint(self, endpoint: str, fix: str) -> None:
        if endpoint != self.endpoint:
            made = f"{self.location.root} was made at {self.endpoint or 'AWS'}"
            raise WrongState(f"{made}, which is not the present endpoint.", fix=fix)


class Buckets:
    def __init__(self, store: Store, clusters: Clusters, owners: Owners) -> None:
        self._table = RecordTable(store, "bucket", ManagedBucket, BucketState)
        self._clusters = clusters
        self._owners = owners
        stored = self._table.open()
        self.made = {bucket.id: bucket for bucket, _ in stored}
        self.states = {bucket.id: state for bucket, state in stored}
        self.locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self.public = PublicProbes()

    def save(self, bucket: ManagedBucket, state: BucketState) -> None:
        self._table.save(bucket.id, bucket, state)
        self.made[bucket.id], self.states[bucket.id] = bucket, state

    def update(self, bucket_id: str, state_changes: dict[str, Any] | None = None, **changes: Any) -> None:
        self.save(replace(self.made[bucket_id], **changes), replace(self.states[bucket_id], **state_changes or {}))

    def forget(self, bucket_id: str) -> None:
        self._table.delete(bucket_id)
        del self.made[bucket_id], self.states[bucket_id]

    def users(self, bucket_id: str, but: str = "") -> tuple[str, ...]:
        state, live = self.states[bucket_id], self._clusters.live
        clusters = (live[each].name for each in state.clusters if each in live and each != but)
        return (*clusters, *(owner.name for owner in self._owners.find(state.owners)))

    def shown(self, bucket_id: str) -> ManagedBucket:
        return replace(self.made[bucket_id], used_by=self.users(bucket_id))
