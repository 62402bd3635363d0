"""Finds credentials that open the account in which something was made. No others are ever used to change or list it."""

import asyncio
import contextlib
import dataclasses
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from core.engine.accounts.callers import Credentials
from core.engine.state.feed import Banners, pauses_work
from core.engine.state.records import Access
from core.provision.capabilities import HasHosts
from core.provision.contract import Provider, ProviderContext, RegistryLogin
from core.provision.registry import provider_for
from skytui.model.errors import BadCredentials, ProviderError, Scope
from skytui.model.requests import Caller
from skytui.model.workspace import Workspace

_GOOD_FOR = 60
_BAD_FOR = 2  # This is short, so that a user who has just logged in is not kept waiting.


class _Answer(NamedTuple):
    task: asyncio.Task[str]
    asked_at: float


class Accounts:
    def __init__(self) -> None:
        self._answers: dict[bytes, _Answer] = {}

    async def check(self, cloud: str, region: str | None, context: ProviderContext, *, fresh: bool = False) -> str:
        """Return the account's id, or raise as `Provider.check` does."""
        provider, caller = provider_for(cloud, context), context.caller
        region = region if isinstance(provider, HasHosts) else None
        key = msgspec.json.encode((cloud, region, caller.home, caller.variables, context.settings), order="sorted")
        self._answers = {key: answer for key, answer in self._answers.items() if _is_valid(answer)}
        if key not in self._answers or (fresh and self._answers[key].task.done()):
            self._answers[key] = _Answer(asyncio.create_task(provider.check(region)), time.time())
        return await asyncio.shield(self._answers[key].task)

    def forget(self) -> None:
        self._answers = {key: answer for key, answer in self._answers.items() if not answer.task.done()}


def _is_valid(answer: _Answer) -> bool:
    if not answer.task.done():
        return True
    failed = answer.task.cancelled() or answer.task.exception()
    return 0 <= time.time() - answer.asked_at < (_BAD_FOR if failed else _GOOD_FOR)


class AccountResolver:
    def __init__(
        self,
        context: Callable[[Caller, Mapping[str, Any]], ProviderContext],
        credentials: Credentials,
        accounts: Accounts,
        banners: Banners,
    ) -> None:
        self._context = context
        self._credentials = credentials
        self._accounts = accounts
        self._banners = banners

    @contextlib.asynccontextmanager
    async def account(
        self,
        access: Access,
        caller: Caller | None = None,
        *,
        fresh: bool = False,
        registry: RegistryLogin | None = None,
    ) -> AsyncIterator[Provider]:
        """Yield the provider, with credentials that open this very account. Deleting needs a `fresh` check."""
        try:
            context = await self._verified(access, caller, fresh)
            yield provider_for(access.cloud, dataclasses.replace(context, registry=registry))
        except ProviderError as error:
            if isinstance(error, BadCredentials):
                self._accounts.forget()
            if pauses_work(error):
                self._banners.show(access.cloud, access.account, error)
            raise
        self._banners.clear(access.cloud, access.account)

    async def _verified(self, access: Access, caller: Caller | None, fresh: bool) -> ProviderContext:
        errors: list[ProviderError] = []
        for context in self._contexts(access, caller):
            try:
                account = await self._accounts.check(access.cloud, access.region, context, fresh=fresh)
            except BadCredentials as error:
                errors.append(error)
                continue
            if account == access.account:
                return context
            message = f"Your {access.cloud} credentials are those of {account}, and this was made in {access.account}."
            errors.append(BadCredentials(message, fix="Switch back to that account.", scope=Scope.PROVIDER))
        if errors and not self._credentials.are_lost(access.caller):
            raise errors[0]
        raise BadCredentials(
            f"The credentials of {access.cloud} account {access.account} came from variables, which are never stored.",
            fix="Run `skytui status` with them set.",
            scope=Scope.PROVIDER,
        )

    def _contexts(self, access: Access, caller: Caller | None) -> Iterator[ProviderContext]:
        """Try its workspace as that was, then as it is now, then none, since a profile may have been renamed."""
        candidates, made_in = list(self._candidates(access.caller, caller)), access.caller.workspace or Workspace()
        tried = []
        for workspace in (made_in, Workspace(made_in.name), Workspace()):
            for candidate in candidates:
                context = self._context(replace(candidate, workspace=workspace), access.config)
                login = (context.caller.variables, replace(context.settings, active_workspace=""))
                if login not in tried:
                    tried.append(login)
                    yield context

    def _candidates(self, stored: Caller, caller: Caller | None) -> Iterator[Caller]:
        """Yield each caller's credentials with the stored caller's folder and flags, which may choose the route."""
        flags = tuple(dict.fromkeys((*stored.config_overrides, *(caller.config_overrides if caller else ()))))
        files, seen = stored.config_files | (caller.config_files if caller else {}), []
        for other in (stored, *([caller] if caller else []), *self._credentials.recent):
            if (other.variables, other.withheld) not in seen and not self._credentials.are_lost(other):
                seen.append((other.variables, other.withheld))
                login = {"variables": other.variables, "withheld": other.withheld, "path": other.path}
                yield replace(stored, config_overrides=flags, config_files=files, **login)
