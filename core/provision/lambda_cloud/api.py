"""Calls Lambda's API no faster than it allows, and translates its errors."""

import asyncio
import contextlib
import functools
import time
import weakref
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

from core.provision.base import node_keys
from core.provision.base.api_keys import ApiKey, KnownAccounts
from core.provision.base.errors import Missing
from core.provision.base.rest import Rest
from core.provision.contract import ProviderContext
from core.provision.lambda_cloud.credentials import SOURCE
from core.provision.lambda_cloud.replies import Error, Failure, Success
from skytui.model.errors import BadCredentials, BadRequest, NoCapacity, NoQuota, ProviderError, Scope, Transient

T = TypeVar("T")


class InUse(BadRequest):
    pass


_ERRORS: dict[str, tuple[type[ProviderError], Scope]] = {
    "instance-operations/launch/insufficient-capacity": (NoCapacity, Scope.OFFER),
    "instance-operations/launch/file-system-in-wrong-region": (BadRequest, Scope.REGION),
    "global/quota-exceeded": (NoQuota, Scope.FAMILY),
    "global/invalid-parameters": (BadRequest, Scope.OFFER),
    "global/duplicate": (BadRequest, Scope.OFFER),
    "global/object-does-not-exist": (Missing, Scope.OFFER),
    "global/account-inactive": (BadCredentials, Scope.PROVIDER),
    "global/invalid-address": (BadCredentials, Scope.PROVIDER),
    "global/forbidden": (BadCredentials, Scope.PROVIDER),
    "global/internal-error": (Transient, Scope.OFFER),
    "filesystems/filesystem-in-use": (InUse, Scope.OFFER),
    "firewall-rulesets/firewall-ruleset-in-use": (InUse, Scope.OFFER),
}


@dataclass
class _Gate:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    passed_at: float = float("-inf")


# The limits are the account's, so all the engine's operations share the gates.
_GATES: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, dict[tuple[str, str], _Gate]] = weakref.WeakKeyDictionary()


class Api:
    def __init__(self, context: ProviderContext) -> None:
        self.context = context
        self.settings = context.settings.lambda_cloud
        self.accounts = KnownAccounts(context, "lambda")

    @functools.cached_property
    def key(self) -> ApiKey:
        return SOURCE.find(self.context.caller)

    @functools.cached_property
    def node_key(self) -> ApiKey:
        return node_keys.read(self.context, SOURCE, self.settings.node_key_file, self.key)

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
        return await self.call("GET", path, shape)

    async def call(self, method: str, path: str, shape: type[T], body: Any = None, *, repeatable: bool = True) -> T:
        timeout = self.context.settings.provision.api_timeout
        # A launch that is throttled goes back to its own, slower queue.
        rest = Rest("Lambda", self.settings.endpoint, timeout, patience=0 if path.endswith("/launch") else timeout)
        async with self._turn("request", self.settings.request_interval):
            pass
        reply = await rest.call(method, path, repeatable=repeatable, json=body, headers=self.key.headers)
        SOURCE.require_served(self.key, reply.status_code)
        if not reply.ok:
            raise self._translate(reply.status_code, rest.parse(reply, Failure).error)
        return rest.parse(reply, Success[shape]).data  # type: ignore[valid-type]

    def launch_turn(self) -> contextlib.AbstractAsyncContextManager[None]:
        return self._turn("launch", self.settings.launch_interval)

    @contextlib.asynccontextmanager
    async def _turn(self, kind: str, interval: float) -> AsyncIterator[None]:
        """First come, first served, each `interval` after the last one left."""
        gates = _GATES.setdefault(asyncio.get_running_loop(), {})
        gate = gates.setdefault((self.key.fingerprint, kind), _Gate())
        async with gate.lock:
            await asyncio.sleep(max(0, gate.passed_at + interval - time.monotonic()))
            try:
                yield
            finally:
                gate.passed_at = time.monotonic()

    def _translate(self, status: int, error: Error) -> ProviderError:
        said = error.message.strip().removesuffix(".")
        for secret in filter(None, (self.key.secret, self.usable_node_key())):
            said = said.replace(secret, "***")
        if error.code in _ERRORS:
            kind, scope = _ERRORS[error.code]
            return kind(f"Lambda says: {said}.", fix=error.suggestion or "", scope=scope)
        kind = Transient if status >= 500 or error.code.endswith("unavailable") else ProviderError
        return kind(f"Lambda says: {said} ({error.code}).", fix=error.suggestion or "")
