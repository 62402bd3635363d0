"""Reads and writes the records of the buckets that skytui has made."""

from typing import TypeVar

from msgspec import Struct
from sqlalchemy import select

from core.store import tables
from core.store.records import Store
from core.store.rows import encode, upsert
from skytui.model.bucket import ManagedBucket

T = TypeVar("T")


class BucketStore:
    def __init__(self, store: Store) -> None:
        self._store = store

    def save(self, bucket: ManagedBucket, custody: Struct) -> None:
        self._store.run(upsert(tables.buckets), id=bucket.id, record=encode(bucket), custody=encode(custody))

    def delete(self, bucket_id: str) -> None:
        self._store.run(tables.buckets.delete().where(tables.buckets.c.id == bucket_id))

    def all(self, custody_type: type[T]) -> list[tuple[ManagedBucket, T]]:
        query = select(tables.buckets.c.record, tables.buckets.c.custody)
        return self._store.pairs(query, ManagedBucket, custody_type)
