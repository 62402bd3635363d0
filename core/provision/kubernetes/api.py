"""Reads, writes and watches the objects of one namespace of one context."""

import asyncio
import contextlib
import hashlib
import json
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Generic, TypeVar
from urllib.parse import quote

import msgspec

from core.provision.base import tags, threads
from core.provision.contract import ProviderContext
from core.remote.concurrency import each, is_set_within
from core.remote.kube.api import Api, Json, Query, Refused, api_for
from core.remote.kube.kubeconfig import Kubeconfig, files_of
from core.remote.target import Pod
from skytui.backoff import Backoff
from skytui.config.pod_config import merge_pods
from skytui.model.cloud_settings.kubernetes import ContextSettings, KubernetesSettings
from skytui.model.errors import BadCredentials, NotSetUp, ProviderError, Scope, Transient
from skytui.task.secrets import is_secret

T = TypeVar("T")
_WATCH_SECONDS = 60  # This is short, so that a connection that has died silently is soon noticed.
_IDLE_LIMIT = 600
_ERROR_TTL = 2
_PAUSE, _LONGEST_PAUSE = 0.5, 15
_MAX_DELETED = 200
_watch_caches: dict[object, "WatchCache[Any]"] = {}

CLOUD = "kubernetes"
_REQUIRED_RIGHTS = (
    *(f"{verb} pods" for verb in ("create", "list", "watch", "delete", "get")),
    "get pods/log",
    "get pods/portforward",
    "create pods/portforward",  # From Kubernetes 1.35, a WebSocket needs both.
)
_OPTIONAL_RIGHTS = (
    ("events", "list watch", "the launch log"),
    ("services", "create get list patch delete", "shared ports"),
    ("secrets", "create delete", "private registries"),
    ("persistentvolumeclaims", "create get list delete", "volumes"),
)


def watch_cache(api: Api, path: str, query: Query, read: Callable[[Json], T]) -> "WatchCache[T]":
    """Return the one cache of this list that all callers share. `read` keeps what is needed of an object."""
    return _watch_caches.setdefault((api, path, *query.items()), WatchCache(api, path, query, read))


class WatchCache(Generic[T]):
    def __init__(self, api: Api, path: str, query: Query, read: Callable[[Json], T]) -> None:
        self.deleted: dict[str, T] = {}  # This holds the last state of deleted objects, by uid.
        self._api, self._path, self._query, self._read = api, path, query, read
        self._lock = threading.Lock()
        self._items: dict[str, T] | None = None
        self._error: ProviderError | None = None
        self._running = False
        self._used_at = self._failed_at = self._asked_at = 0.0
        self._listeners: set[Callable[[], object]] = set()

    def snapshot(self) -> dict[str, T] | None:
        """Return the objects by uid, or None until they are listed. A fresh failure is raised, an older one retried."""
        with self._lock:
            self._used_at = time.monotonic()
            if self._error and self._used_at - self._failed_at < _ERROR_TTL:
                raise self._error.with_traceback(None)
            if not self._running:
                if not self._error or self._failed_at - self._asked_at < _ERROR_TTL:
                    self._asked_at = self._used_at  # A context that has timed out before gets no new wait.
                self._running, self._error = True, None
                threading.Thread(target=self._run, name=f"watch {self._path}", daemon=True).start()
            return None if self._items is None else dict(self._items)

    def last_seen(self, uid: str) -> T | None:
        with self._lock:
            return (self._items or {}).get(uid) or self.deleted.get(uid)

    async def listed(self, timeout: float | None = None) -> dict[str, T] | None:
        """Wait for the listing. `timeout` counts from the first request for it, so nobody waits twice."""
        with changes_of(self) as changed:
            while (items := self.snapshot()) is None:
                left = None if timeout is None else self._asked_at + timeout - time.monotonic()
                if left is not None and left <= 0:
                    break
                await changed.wait(left)
            return items

    def _run(self) -> None:
        error, backoff = None, Backoff(2 * _PAUSE, _LONGEST_PAUSE)
        try:
            while self._is_needed():
                version = self._list()
                try:
                    self._watch(version)
                except Refused:  # A user who may list but not watch would otherwise keep the API server busy.
                    time.sleep(backoff.next())
                    continue
                except (ProviderError, ValueError):  # The next listing tells whether it matters.
                    pass
                backoff.reset()
                time.sleep(_PAUSE)
        except ProviderError as failure:
            error = failure
        except Exception as failure:
            error = Transient(f"Context '{self._api.name}' gave a malformed list: {failure!r}.", scope=Scope.REGION)
        with self._lock:
            self._running, self._items, self._error, self._failed_at = False, None, error, time.monotonic()
        self._notify()

    def _is_needed(self) -> bool:
        return bool(self._listeners) or time.monotonic() - self._used_at < _IDLE_LIMIT

    def _list(self) -> str:
        items: dict[str, T] = {}
        for page in self._api.pages(self._path, self._query):
            items |= {item["metadata"]["uid"]: self._read(item) for item in page["items"]}
        with self._lock:
            for uid, item in (self._items or {}).items():
                if uid not in items:
                    self._remember_deleted(uid, item)
            self._items = items
        self._notify()
        return str(page["metadata"]["resourceVersion"])

    def _watch(self, version: str) -> None:
        """Apply the watch's events. Return at an error event, which is how a 410 comes."""
        query = {**self._query, "watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": _WATCH_SECONDS}
        while self._is_needed():
            began = time.monotonic()
            for line in self._api.lines(self._path, query | {"resourceVersion": version}, _WATCH_SECONDS + 10):
                event = json.loads(line)
                if event["type"] == "ERROR":
                    return
                version = event["object"]["metadata"]["resourceVersion"]
                if event["type"] != "BOOKMARK":
                    self._apply(event["object"], deleted=event["type"] == "DELETED")
            time.sleep(max(0.0, began + 0.5 - time.monotonic()))

    def _apply(self, body: Json, *, deleted: bool) -> None:
        uid, item = body["metadata"]["uid"], self._read(body)
        with self._lock:
            assert self._items is not None
            if deleted:
                self._items.pop(uid, None)
                self._remember_deleted(uid, item)
            elif self._items.get(uid) == item:
                return
            else:
                self._items[uid] = item
        self._notify()

    def _remember_deleted(self, uid: str, item: T) -> None:
        self.deleted[uid] = item
        if len(self.deleted) > _MAX_DELETED:
            del self.deleted[next(iter(self.deleted))]

    def _notify(self) -> None:
        for listener in tuple(self._listeners):
            with contextlib.suppress(RuntimeError):  # Its loop has closed.
                listener()


class Changes:
    def __init__(self) -> None:
        self.event = asyncio.Event()

    async def wait(self, limit: float | None = None) -> None:
        """Wait until something has changed since the last wait, or for `limit` seconds."""
        await is_set_within(self.event, limit)
        self.event.clear()


@contextlib.contextmanager
def changes_of(*caches: WatchCache[Any]) -> Iterator[Changes]:
    changes, loop = Changes(), asyncio.get_running_loop()

    def listener() -> None:
        loop.call_soon_threadsafe(changes.event.set)

    for cache in caches:
        cache._listeners.add(listener)
    try:
        yield changes
    finally:
        for cache in caches:
            cache._listeners.discard(listener)


def contexts(context: ProviderContext) -> list[str]:
    """Return the contexts that launches use unless the task names one."""
    kubeconfig, allowed = Kubeconfig(files_of(context.caller)), context.settings.kubernetes.allowed_contexts
    if allowed == ("all",):
        return sorted(kubeconfig.names, key=lambda name: name != kubeconfig.current)
    if not (kubeconfig.current if allowed is None else allowed):
        problem = "Your kubeconfig has no current context." if allowed is None else "allowed_contexts is empty."
        fix = f"List some of these in kubernetes.allowed_contexts: {', '.join(kubeconfig.names)}."
        raise NotSetUp(problem, fix=fix, scope=Scope.REGION)
    return list(dict.fromkeys(allowed or [str(kubeconfig.current)]))


class KubeClient:
    """Acts in one namespace of one context, with the settings that apply there."""

    def __init__(self, context: ProviderContext, context_name: str | None, namespace: str | None = None) -> None:
        self.context = context
        self.context_name = context_name or contexts(context)[0]
        self.settings = settings_of(context.settings.kubernetes, self.context_name)
        self._entry = Kubeconfig(files_of(context.caller)).entry(self.context_name)
        self.namespace = namespace or self.settings.namespace or self._entry.namespace
        self.api = api_for(self._entry, context.caller, context.settings.provision.api_timeout)

    @property
    def id(self) -> str:
        """This id is the same for everyone who reaches this namespace at this address, whatever they may read."""
        return f"{self.namespace}@{hashlib.sha256(self.api.server.encode()).hexdigest()[:8]}"

    @property
    def pods(self) -> WatchCache[Json]:
        """This cache holds the pods of this skytui home."""
        return watch_cache(self.api, self.path("pods"), {"labelSelector": f"{tags.HOME}={self.context.home_id}"}, dict)

    def route_to(self, pod: str) -> Pod:
        caller = self.context.caller
        return Pod(
            context=self.context_name,
            namespace=self.namespace,
            name=pod,
            kubeconfigs=self._entry.files,
            path=caller.path,
            variables={name: value for name, value in caller.variables.items() if not is_secret(name, value)},
            timeout=self.api.timeout,
        )

    def metadata(self, name: str, labels: Mapping[str, str]) -> Json:
        custom = self.settings.custom_metadata
        return {"name": name, "labels": {**custom.labels, **labels}, "annotations": dict(custom.annotations)}

    def path(self, kind: str, name: str = "") -> str:
        return f"/api/v1/namespaces/{quote(self.namespace, '')}/{kind}/{quote(name, '')}".removesuffix("/")

    async def require_rights(self) -> None:
        allowed = await each(map(self._may, _REQUIRED_RIGHTS))
        if lacking := [right for right, granted in zip(_REQUIRED_RIGHTS, allowed, strict=True) if not granted]:
            raise BadCredentials(
                f"In namespace {self.namespace} of context '{self.context_name}' you may not {', '.join(lacking)}.",
                fix="Set kubernetes.namespace to one of yours, or ask for the `edit` role in it.",
                scope=Scope.REGION,
            )

    async def missing_rights(self) -> list[str]:
        """Return the missing rights that only some tasks need, each with what it is for."""

        async def lacking(kind: str, verbs: str, use: str) -> str:
            allowed = await each(self._may(f"{verb} {kind}") for verb in verbs.split())
            denied = [verb for verb, granted in zip(verbs.split(), allowed, strict=True) if not granted]
            return f"{'/'.join(denied)} {kind} (for {use})" if denied else ""

        return list(filter(None, await each(lacking(*row) for row in _OPTIONAL_RIGHTS)))

    async def _may(self, right: str) -> bool:
        verb, resource, subresource = (*right.replace("/", " ").split(), "")[:3]
        asked = {"namespace": self.namespace, "verb": verb, "resource": resource, "subresource": subresource}
        path, body = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", {"spec": {"resourceAttributes": asked}}
        return bool((await threads.reading(self.api.call, "POST", path, None, body)).get("status", {}).get("allowed"))

    async def get(self, kind: str, name: str) -> Json | None:
        try:
            return await threads.reading(self.api.call, "GET", self.path(kind, name))
        except Refused as error:
            if error.status != 404:
                raise
            return None

    async def cluster_wide(self, path: str) -> Json:
        return await threads.reading(self.api.call, "GET", path)

    async def all(self, kind: str, query: Query) -> list[Json]:
        def listing() -> list[Json]:
            return [item for page in self.api.pages(self.path(kind), query) for item in page["items"]]

        return await threads.reading(listing)

    async def ensure(self, kind: str, body: Json) -> Json:
        """Create the object unless it exists. Our names are unique, so one that exists is from an earlier try."""
        try:
            return await threads.writing(self.api.call, "POST", self.path(kind), {"fieldValidation": "Strict"}, body)
        except Refused as error:
            # Admission runs first, so a quota that the earlier try has filled is reported in place of the conflict.
            if error.status == 409 or "exceeded quota" in error.message:
                existing = await self.get(kind, body["metadata"]["name"])
                if existing:
                    return existing
            raise

    async def dry_run(self, kind: str, body: Json) -> Json:
        """Return the object as admission would change it, without making it."""
        return await threads.reading(self.api.call, "POST", self.path(kind), {"dryRun": "All"}, body)

    async def patch(self, kind: str, name: str, changes: Json) -> Json:
        return await threads.writing(self.api.call, "PATCH", self.path(kind, name), None, changes)

    async def delete(self, kind: str, name: str) -> None:
        try:
            await threads.writing(self.api.call, "DELETE", self.path(kind, name))
        except Refused as error:
            if error.status != 404:
                raise

    async def delete_if_made(self, kind: str, name: str) -> None:
        """Delete the object. A user who may neither delete nor read it cannot have made it, so that is no error."""
        try:
            await self.delete(kind, name)
        except Refused:
            exists = None
            with contextlib.suppress(Refused):
                exists = await self.get(kind, name)
            if exists:
                raise


def settings_of(section: KubernetesSettings, context: str) -> ContextSettings:
    own = msgspec.to_builtins(section.context_configs.get(context, ContextSettings()))
    return msgspec.convert(merge_pods(msgspec.to_builtins(section), own), ContextSettings)
