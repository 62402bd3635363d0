"""Tells whoever waits that a record, a log or a banner has changed."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Hashable, Iterator
from typing import Any, NamedTuple, TypeVar

from skytui.model.cluster import Cluster
from skytui.model.errors import BadCredentials, Offline, Scope
from skytui.model.feed import Changes
from skytui.model.infra import Trial
from skytui.model.job import Job
from skytui.model.managed import ManagedJob, WorkerPool
from skytui.model.operation import Operation
from skytui.model.volume import Volume
from skytui.sanitise import one_line

Record = Cluster | Job | Operation | Volume | ManagedJob | WorkerPool | Trial
R = TypeVar("R", bound=Record)
# These kinds are sent to every client that watches, in these fields of `Changes`.
_FIELDS: dict[type, str] = {
    Cluster: "clusters",
    Job: "jobs",
    Operation: "operations",
    Volume: "volumes",
    ManagedJob: "managed",
    WorkerPool: "pools",
}


def _key(record: Record) -> Hashable:
    match record:
        case Job():
            return (record.cluster_id, record.id)
        case Cluster() | Operation():
            return record.id
        case WorkerPool():
            return (WorkerPool, record.name)
        case Trial():
            return (Trial, record.cluster)
    return (type(record), record.id)


class _Kind(NamedTuple):
    record_type: type
    find: Callable[[Any], Record]
    is_final: Callable[[Any], bool]


class Subscription:
    """Keeps only the latest version of each record, so a client that does not read costs little."""

    def __init__(self) -> None:
        self.records: dict[Hashable, Record] = {}
        self.banners: tuple[str, ...] | None = None
        self.changed = asyncio.Event()

    async def next(self) -> Changes:
        await self.changed.wait()
        self.changed.clear()
        fields: dict[str, Any] = {
            field: tuple(record for record in self.records.values() if type(record) is kind)
            for kind, field in _FIELDS.items()
        }
        changes = Changes(banners=self.banners, **fields)
        self.records, self.banners = {}, None
        return changes


class Feed:
    def __init__(self) -> None:
        self._subscriptions: set[Subscription] = set()
        self._listeners: dict[Hashable, set[asyncio.Event]] = {}
        self._latest: dict[Hashable, Record] = {}  # This has the last version of each record with a listener.
        self._kinds: dict[str, _Kind] = {}
        self.cluster_observers: list[Callable[[Cluster], None]] = []

    def add_kind(self, record_type: type[R], find: Callable[[Any], R], is_final: Callable[[R], bool]) -> None:
        """Let clients follow such records. `find` takes a key, and raises the error for one that does not exist."""
        self._kinds[record_type.__name__] = _Kind(record_type, find, is_final)

    async def follow(self, kind: str, key: str | int) -> AsyncIterator[Record]:
        record_type, find, is_final = self._kinds[kind]
        record = find(key)
        with self.listen((record_type, key)) as changed:
            while True:
                yield record
                if is_final(record):
                    return
                await changed.wait()
                changed.clear()
                record = self._latest[record_type, key]

    def publish(self, record: Record) -> None:
        key = _key(record)
        if key in self._listeners:
            self._latest[key] = record
        for subscription in self._subscriptions if type(record) in _FIELDS else ():
            subscription.records[key] = record
            subscription.changed.set()
        self.touch(key)
        if isinstance(record, Cluster | Job | Operation):
            self.touch(("of", record.id if isinstance(record, Cluster) else record.cluster_id))
        if isinstance(record, Cluster):
            for observe in self.cluster_observers:
                observe(record)

    def announce(self, banners: tuple[str, ...]) -> None:
        for subscription in self._subscriptions:
            subscription.banners = banners
            subscription.changed.set()

    def touch(self, key: Hashable) -> None:
        for event in self._listeners.get(key, ()):
            event.set()

    @contextlib.contextmanager
    def subscribe(self) -> Iterator[Subscription]:
        subscription = Subscription()
        self._subscriptions.add(subscription)
        try:
            yield subscription
        finally:
            self._subscriptions.discard(subscription)

    @contextlib.contextmanager
    def listen(self, *keys: Hashable) -> Iterator[asyncio.Event]:
        """Yield an event that is set when any of the keys changes. Clear it before reading the record.

        A key is as `_key` makes it, a log's path, or ("of", a cluster's id) for anything about that cluster.
        """
        event = asyncio.Event()
        for key in keys:
            self._listeners.setdefault(key, set()).add(event)
        try:
            yield event
        finally:
            for key in keys:
                self._listeners[key].discard(event)
                if not self._listeners[key]:
                    del self._listeners[key]
                    self._latest.pop(key, None)


def pauses_work(error: BaseException) -> bool:
    """Return whether only the user, or time, can fix the error. A refusal in one region is not of this kind."""
    return isinstance(error, Offline) or (isinstance(error, BadCredentials) and error.scope is Scope.PROVIDER)


class Banners:
    """Holds the banners that clients show: why work at a provider is paused, and any warnings about the home."""

    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self._texts: dict[tuple[str, str], str] = {}  # The key is a cloud and an account.
        self._warnings: tuple[str, ...] = ()

    @property
    def current(self) -> tuple[str, ...]:
        return (*self._warnings, *dict.fromkeys(self._texts.values()))

    def warn(self, *warnings: str) -> None:
        """Replace the earlier warnings with these."""
        if warnings != self._warnings:
            self._warnings = warnings
            self._feed.announce(self.current)

    def show(self, cloud: str, account: str, error: BaseException) -> None:
        self._change(self._texts | {(cloud, account): one_line(f"Work on {cloud} is paused: {error}")})

    def clear(self, cloud: str, account: str) -> None:
        self.keep_only(self._texts.keys() - {(cloud, account)})

    def keep_only(self, accounts: set[tuple[str, str]]) -> None:
        self._change({key: text for key, text in self._texts.items() if key in accounts})

    def _change(self, texts: dict[tuple[str, str], str]) -> None:
        before, self._texts = self.current, texts
        if self.current != before:
            self._feed.announce(self.current)
