"""Lets unattended launches go on with newer secret variables, if those open the same accounts."""

import contextlib

import msgspec
from msgspec.structs import replace

from core.engine.context import EngineContext
from core.provision.capabilities import is_cloud
from core.provision.registry import PROVIDERS, provider_for
from core.remote.concurrency import each
from skytui.model.errors import ProviderError
from skytui.model.requests import Caller


async def remember(engine: EngineContext, caller: Caller) -> None:
    """Note which accounts the caller's secrets open. Session tokens last hours, and managed jobs days."""
    if caller.withheld and not engine.store.fact(_fact(caller)):
        context = engine.context(caller)
        clouds = [cloud for cloud in PROVIDERS if is_cloud(provider_for(cloud, context))]
        if accounts := await _accounts(engine, caller, clouds):
            engine.store.set_fact(_fact(caller), msgspec.json.encode(accounts).decode())


async def renewed(engine: EngineContext, caller: Caller) -> Caller:
    """Return the caller, with a later caller's secrets if its own are lost or have expired."""
    fact = caller.withheld and engine.store.fact(_fact(caller))
    if not fact:
        return caller
    accounts = msgspec.json.decode(fact, type=dict[str, str])
    for other in (caller, *engine.credentials.recent):
        candidate = replace(caller, variables=other.variables, withheld=other.withheld)
        is_known = not engine.credentials.are_lost(candidate)
        if is_known and await _accounts(engine, candidate, list(accounts)) == accounts:
            return candidate
    return caller


async def _accounts(engine: EngineContext, caller: Caller, clouds: list[str]) -> dict[str, str]:
    context, found = engine.context(caller), {}

    async def check(cloud: str) -> None:
        with contextlib.suppress(ProviderError):
            found[cloud] = await engine.accounts.check(cloud, None, context)

    await each(map(check, clouds))
    return found


def _fact(caller: Caller) -> str:
    return f"accounts {caller.withheld}"
