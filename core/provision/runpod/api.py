"""Calls RunPod's API, pages through its lists, and translates its errors."""

import contextlib
import functools
import re
import time
from typing import TYPE_CHECKING, Any, TypeVar, cast

import msgspec

from core.provision.base import node_keys, threads
from core.provision.base.api_keys import ApiKey, KnownAccounts
from core.provision.base.errors import Missing, Unplaced
from core.provision.base.rest import Rest
from core.provision.contract import ProviderContext
from core.provision.runpod.credentials import SOURCE
from core.provision.runpod.replies import LogLine, Page, Problem
from skytui.model.errors import BadCredentials, BadRequest, NoCapacity, NoQuota, ProviderError, Scope, Transient

if TYPE_CHECKING:
    import requests

T = TypeVar("T")
_PATIENCE = 3  # Times provision.api_timeout, which outlasts the limit's shortest window, a minute.
_LOG_PAUSE = 2
# RunPod has no code for this, and the same status as for a broken rule.
_NO_CAPACITY = re.compile(
    r"instances? .*available|not have the resources|capacity|be placed|enough free|find any pods",
    re.IGNORECASE,
)


class Api:
    def __init__(self, context: ProviderContext) -> None:
        self.context = context
        self.accounts = KnownAccounts(context, "runpod")
        self._timeout = context.settings.provision.api_timeout
        self._rest = Rest("RunPod", context.settings.runpod.endpoint, self._timeout, _PATIENCE * self._timeout)

    @functools.cached_property
    def key(self) -> ApiKey:
        return SOURCE.find(self.context.caller)

    @functools.cached_property
    def node_key(self) -> ApiKey:
        return node_keys.read(self.context, SOURCE, self.context.settings.runpod.node_key_file, self.key)

    def usable_node_key(self) -> str:
        """Return its text, or nothing. The launch reports a key that cannot be read."""
        with contextlib.suppress(BadCredentials):
            return self.node_key.secret
        return ""

    def as_node(self) -> "Api":
        other = Api(self.context)
        other.key = self.node_key
        return other

    async def get(self, path: str, shape: type[T]) -> T:
        return self._rest.parse(await self._call("GET", path), shape)

    async def listing(self, path: str, field: str, shape: type[T], **query: Any) -> list[T]:
        """All of its pages, or an error."""
        page_shape = _page_of(field, cast(type, shape))
        items, cursors = [], {None, ""}
        while True:
            page = self._rest.parse(await self._call("GET", path, params=query), page_shape)
            items += getattr(page, field)
            if not page.pagination or not page.pagination.has_next_page:
                return items
            if page.pagination.next_cursor in cursors:
                raise Transient(f"RunPod's list of {field} breaks off.")
            cursors.add(page.pagination.next_cursor)
            query["cursor"] = page.pagination.next_cursor

    async def create(self, path: str, body: dict[str, Any], shape: type[T]) -> T:
        return self._rest.parse(await self._call("POST", path, json=body, repeatable=False), shape)

    async def delete(self, path: str) -> None:
        with contextlib.suppress(Missing):
            await self._call("DELETE", path)

    async def recent_logs(self, pod_id: str) -> list[LogLine]:
        """As much as can be had: they only help to explain."""
        with contextlib.suppress(ProviderError):
            options = {"stream": True, "timeout": (self._timeout, _LOG_PAUSE), "params": {"tail": 50}}
            reply = await self._call("GET", f"/pods/{pod_id}/logs", repeatable=False, **options)
            return await threads.reading(_read_events, reply)
        return []

    async def _call(self, method: str, path: str, **options: Any) -> "requests.Response":
        reply = await self._rest.call(method, path, headers=self.key.headers, **options)
        SOURCE.require_served(self.key, reply.status_code)
        if not reply.ok:
            raise self._translate(reply.status_code, self._rest.parse(reply, Problem), (method, path))
        return reply

    def _translate(self, status: int, problem: Problem, call: tuple[str, str]) -> ProviderError:
        said = "; ".join(text.strip().removesuffix(".") for text in (problem.detail, *(problem.errors or ())))
        password = self.context.registry.password if self.context.registry else ""
        for secret in filter(None, (self.key.secret, self.usable_node_key(), password)):
            said = said.replace(secret, "***")
        said, placing = f"RunPod says: {said}.", call == ("POST", "/pods")
        if status == 402:
            return NoQuota(said, fix="Add credit to the account.", scope=Scope.PROVIDER)
        if status == 403:  # Of a new pod, it may mean only this type of GPU.
            scope = Scope.OFFER if placing else Scope.PROVIDER
            return BadCredentials(said, fix="Check that the API key may read and write.", scope=scope)
        if status == 400 and placing:
            return NoCapacity(said) if _NO_CAPACITY.search(said) else Unplaced(said)
        if status >= 500:
            return Transient(said)
        return {400: BadRequest, 404: Missing, 422: BadRequest}.get(status, ProviderError)(said)


@functools.cache
def _page_of(field: str, shape: type) -> type[Page]:
    return msgspec.defstruct("Listing", [(field, list[shape])], bases=(Page,), kw_only=True)  # type: ignore[valid-type,return-value]


def _read_events(reply: "requests.Response") -> list[LogLine]:
    """The stream never ends, so this stops at its first pause."""
    import requests

    lines, deadline = [], time.time() + _LOG_PAUSE
    with reply, contextlib.suppress(requests.RequestException):
        for event in reply.iter_lines(chunk_size=1):
            with contextlib.suppress(msgspec.DecodeError):
                lines.append(msgspec.json.decode(event.removeprefix(b"data:"), type=LogLine))
            if time.time() > deadline:
                break
    return lines
