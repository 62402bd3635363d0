"""Sends one request as the caller, within a time limit, and again when Nebius throttles or stumbles."""

import asyncio
import functools
import logging
import threading
import time
from collections.abc import Callable
from datetime import datetime
from typing import Any, TypeVar

import msgspec
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from nebius.aio.channel import NoCredentials
from nebius.aio.request import Request
from nebius.aio.service_error import RequestError
from nebius.api.nebius.iam import v1 as iam
from nebius.base.options import INSECURE
from nebius.base.resolver import Constant
from nebius.base.service_account.service_account import ServiceAccount
from nebius.sdk import SDK

import skytui
from core.provision.base import threads
from core.provision.base.errors import Busy, Exists, Missing
from core.provision.base.rest import Rest
from core.provision.contract import ProviderContext
from core.provision.nebius import errors
from core.provision.nebius.credentials import Key, Login, TokenEndpoint
from skytui.backoff import Backoff
from skytui.model.errors import Offline, ProviderError, Transient

T = TypeVar("T")
_RETRIES = 2
_RECONNECT = 0.5
_MAKING = threading.Lock()
_tokens: dict[tuple[SDK, Key | TokenEndpoint], tuple[str, float]] = {}  # Each with the time until which it is used.
# It would log a traceback for each reply that it cannot parse, which `_send` reports.
logging.getLogger("grpc._common").setLevel(logging.CRITICAL)


class _Issued(msgspec.Struct):
    access_token: str
    expires_at: datetime


@functools.cache
def _loop() -> asyncio.AbstractEventLoop:
    """One for every SDK, since gRPC serves only one loop well."""
    loop, running = asyncio.new_event_loop(), threading.Event()
    loop.call_soon(running.set)
    threading.Thread(target=loop.run_forever, name="nebius", daemon=True).start()
    running.wait()
    return loop


@functools.cache
def _sdk(domain: str | None, endpoint: str | None) -> SDK:
    """It has no credentials, since it serves every caller: each call brings its own token."""
    # Left to itself, gRPC would go on failing for up to two minutes after the network is back.
    options: list[tuple[str, Any]] = [
        ("grpc.initial_reconnect_backoff_ms", 200),
        ("grpc.max_reconnect_backoff_ms", int(_RECONNECT * 1000)),
    ]
    scheme, _, address = (endpoint or "").rstrip("/").rpartition("://")
    return SDK(
        credentials=NoCredentials(),
        domain=domain,
        event_loop=_loop(),
        resolver=Constant(address) if address else None,
        options=[*options, (INSECURE, scheme == "http")],
        user_agent_prefix=f"skytui/{skytui.__version__}",
    )


class Session:
    """Making the first one blocks for a while."""

    def __init__(self, context: ProviderContext, login: Login) -> None:
        self._context, self._login = context, login
        with _MAKING:
            self.sdk = _sdk(context.settings.nebius.domain or login.domain, context.settings.nebius.endpoint)

    async def call(
        self,
        method: Callable[..., Request[Any, T]],
        request: object,
        headers: list[tuple[str, str]],
        patience: float,
        *,
        writing: bool = False,
    ) -> T:
        backoff, failures = Backoff(0.25, patience=patience), 0
        while True:
            try:
                return await self._authorised(method, request, headers, writing)
            except Busy:
                if backoff.is_over:
                    raise
            except Transient:
                failures += 1
                if failures > _RETRIES:
                    raise
            except ProviderError as error:
                if isinstance(error, Offline) and backoff.seconds <= _RECONNECT:
                    pass  # gRPC repeats its last verdict until it tries again.
                elif writing and failures and not isinstance(error, Exists | Missing):
                    raise Transient(error.message) from error  # An earlier try may have been carried out.
                else:
                    raise
            await asyncio.sleep(backoff.next())

    async def _authorised(
        self, method: Callable[..., Request[Any, T]], request: object, headers: list[tuple[str, str]], writing: bool
    ) -> T:
        secret = self._login.secret
        for _ in range(2):  # A token that we hold may have been revoked since.
            token = secret if isinstance(secret, str) else await self._token(secret)
            try:
                return await self._send(method, request, [*headers, ("authorization", f"Bearer {token}")], writing)
            except errors.Refused:
                if isinstance(secret, str):
                    break
                _tokens.pop((self.sdk, secret), None)
        raise self._login.unusable("were refused, and may have expired")

    async def _token(self, source: Key | TokenEndpoint) -> str:
        token, until = _tokens.get((self.sdk, source), ("", 0))
        if time.time() >= until:
            token, life = await (self._exchange(source) if isinstance(source, Key) else self._fetch(source))
            _tokens[self.sdk, source] = (token, time.time() + life / 2)
        return token

    async def _fetch(self, endpoint: TokenEndpoint) -> tuple[str, float]:
        limit = self._context.settings.provision.api_timeout
        rest = Rest("Nebius's token endpoint", endpoint.url, limit, limit)
        # A proxy would answer for its own machine, and see the token.
        reply = await rest.call("GET", "", headers={"Metadata": "true"}, proxies={"http": "", "https": "", "all": ""})
        if reply.status_code == 429 or reply.status_code >= 500:
            raise Transient(f"Nebius's token endpoint answered {reply.status_code}.")
        if not reply.ok:
            raise self._login.unusable(f"name a token endpoint that answered {reply.status_code}")
        issued = rest.parse(reply, _Issued)
        return issued.access_token, issued.expires_at.timestamp() - time.time()

    async def _exchange(self, key: Key) -> tuple[str, float]:
        try:
            private = await threads.reading(load_pem_private_key, key.private.encode(), None)
        except (ValueError, TypeError, UnsupportedAlgorithm):
            private = None
        if not isinstance(private, RSAPrivateKey):
            raise self._login.unusable("have a damaged private key")
        request = ServiceAccount(private, key.id, key.service_account).get_exchange_token_request()
        try:
            reply = await self._send(iam.TokenExchangeServiceClient(self.sdk).exchange, request, [], False)
        except (Offline, Transient):
            raise
        except ProviderError as error:
            raise self._login.unusable(f"were refused ({error.message.rstrip('.')})") from None
        return reply.access_token, reply.expires_in

    async def _send(
        self, method: Callable[..., Request[Any, T]], request: object, headers: list[tuple[str, str]], writing: bool
    ) -> T:
        limit = self._context.settings.provision.api_timeout
        call = method(request, metadata=headers, timeout=limit, per_retry_timeout=limit, retries=0)
        call.wait_for_ready = False  # Or no network would look like no answer, and take as long.
        try:
            reply = await (threads.writing if writing else threads.reading)(call.wait)
        except RequestError as error:
            raise errors.of_call(error.status) from None
        except TimeoutError:
            raise Transient(f"Nebius did not answer in {limit:g} s.") from None
        if reply is None:  # As gRPC reports one that it cannot parse.
            raise Transient("Nebius answered with something that cannot be read.")
        return reply
