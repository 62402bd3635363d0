"""A live copy of a list of objects: one listing, then a watch, and a new listing whenever the watch cannot go on."""

import asyncio
import contextlib
import json
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

from core.remote.concurrency import is_set_within
from core.remote.kube.api import Api, Json, Query, Refused
from skytui.model.errors import ProviderError, Scope, Transient

T = TypeVar("T")
_WATCH_SECONDS = 60  # Short, so that a connection that has died in silence is soon noticed.
_IDLE_LIMIT = 600
_ERROR_LIFE = 2
_PAUSE, _LONGEST_PAUSE = 0.5, 15
_MOST_DEPARTED = 200
_mirrors: dict[object, "Mirror[Any]"] = {}


def mirror_of(api: Api, path: str, query: Query, read: Callable[[Json], T]) -> "Mirror[T]":
    """Shared by all who ask. `read` keeps what is needed of an object."""
    return _mirrors.setdefault((api, path, *query.items()), Mirror(api, path, query, read))


class Mirror(Generic[T]):
    def __init__(self, api: Api, path: str, query: Query, read: Callable[[Json], T]) -> None:
        self.departed: dict[str, T] = {}  # By uid, as they were last seen.
        self._api, self._path, self._query, self._read = api, path, query, read
        self._lock = threading.Lock()
        self._items: dict[str, T] | None = None
        self._error: ProviderError | None = None
        self._running = False
        self._used_at = self._failed_at = self._asked_at = 0.0
        self._listeners: set[Callable[[], object]] = set()

    def now(self) -> dict[str, T] | None:
        """By uid. None until the listing has come. Raises if it has just failed; an older failure is tried again."""
        with self._lock:
            self._used_at = time.monotonic()
            if self._error and self._used_at - self._failed_at < _ERROR_LIFE:
                raise self._error.with_traceback(None)
            if not self._running:
                if not self._error or self._failed_at - self._asked_at < _ERROR_LIFE:
                    self._asked_at = self._used_at  # Not for a place that has kept us waiting before.
                self._running, self._error = True, None
                threading.Thread(target=self._run, name=f"watch {self._path}", daemon=True).start()
            return None if self._items is None else dict(self._items)

    def last_seen(self, uid: str) -> T | None:
        with self._lock:
            return (self._items or {}).get(uid) or self.departed.get(uid)

    async def listed(self, patience: float | None = None) -> dict[str, T] | None:
        """Waits for the listing. `patience` runs from when it was first asked for, so nobody waits twice."""
        with changes_of(self) as changed:
            while (items := self.now()) is None:
                left = None if patience is None else self._asked_at + patience - time.monotonic()
                if left is not None and left <= 0:
                    break
                await changed.wait(left)
            return items

    def _run(self) -> None:
        error, pause = None, _PAUSE
        try:
            while self._wanted():
                version = self._list()
                try:
                    self._watch(version)
                    pause = _PAUSE
                except (ProviderError, ValueError) as failure:  # The next listing tells whether it matters.
                    # A user who may list but not watch would otherwise keep the API server busy.
                    pause = min(pause * 2, _LONGEST_PAUSE) if isinstance(failure, Refused) else _PAUSE
                time.sleep(pause)
        except ProviderError as failure:
            error = failure
        except Exception as failure:
            error = Transient(f"Context '{self._api.name}' gave a malformed list: {failure!r}.", scope=Scope.REGION)
        with self._lock:
            self._running, self._items, self._error, self._failed_at = False, None, error, time.monotonic()
        self._tell()

    def _wanted(self) -> bool:
        return bool(self._listeners) or time.monotonic() - self._used_at < _IDLE_LIMIT

    def _list(self) -> str:
        items: dict[str, T] = {}
        for page in self._api.pages(self._path, self._query):
            items |= {item["metadata"]["uid"]: self._read(item) for item in page["items"]}
        with self._lock:
            for uid, item in (self._items or {}).items():
                if uid not in items:
                    self._depart(uid, item)
            self._items = items
        self._tell()
        return str(page["metadata"]["resourceVersion"])

    def _watch(self, version: str) -> None:
        """Returns on an error event, which is how a 410 comes."""
        query = {**self._query, "watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": _WATCH_SECONDS}
        while self._wanted():
            began = time.monotonic()
            for line in self._api.lines(self._path, query | {"resourceVersion": version}, _WATCH_SECONDS + 10):
                event = json.loads(line)
                if event["type"] == "ERROR":
                    return
                version = event["object"]["metadata"]["resourceVersion"]
                if event["type"] != "BOOKMARK":
                    self._take(event["object"], deleted=event["type"] == "DELETED")
            time.sleep(max(0.0, began + 0.5 - time.monotonic()))

    def _take(self, body: Json, *, deleted: bool) -> None:
        uid, item = body["metadata"]["uid"], self._read(body)
        with self._lock:
            assert self._items is not None
            if deleted:
                self._items.pop(uid, None)
                self._depart(uid, item)
            elif self._items.get(uid) == item:
                return
            else:
                self._items[uid] = item
        self._tell()

    def _depart(self, uid: str, item: T) -> None:
        self.departed[uid] = item
        if len(self.departed) > _MOST_DEPARTED:
            del self.departed[next(iter(self.departed))]

    def _tell(self) -> None:
        for listener in tuple(self._listeners):
            with contextlib.suppress(RuntimeError):  # Its loop has closed.
                listener()


class Changes:
    def __init__(self) -> None:
        self.event = asyncio.Event()

    async def wait(self, limit: float | None = None) -> None:
        """Until there has been one since the last wait, or for `limit` seconds."""
        await is_set_within(self.event, limit)
        self.event.clear()


@contextlib.contextmanager
def changes_of(*mirrors: Mirror[Any]) -> Iterator[Changes]:
    changes, loop = Changes(), asyncio.get_running_loop()

    def listener() -> None:
        loop.call_soon_threadsafe(changes.event.set)

    for mirror in mirrors:
        mirror._listeners.add(listener)
    try:
        yield changes
    finally:
        for mirror in mirrors:
            mirror._listeners.discard(listener)
