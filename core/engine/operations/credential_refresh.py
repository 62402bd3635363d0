"""Lets launches that nobody attends go on with newer secret variables, if they open the same accounts."""

import contextlib

import msgspec
from msgspec.structs import replace

from core.engine.context import Workbench
from core.provision.capabilities import is_cloud
from core.provision.registry import PROVIDERS, provider_for
from core.remote.concurrency import each
from skytui.model.errors import ProviderError
from skytui.model.requests import Caller


async def remember(bench: Workbench, caller: Caller) -> None:
    """Note which accounts the caller's secrets open. Session tokens last hours, and managed jobs days."""
    if caller.withheld and not bench.store.fact(_fact(caller)):
        context = bench.context(caller)
        clouds = [cloud for cloud in PROVIDERS if is_cloud(provider_for(cloud, context))]
        if accounts := await _accounts(bench, caller, clouds):
            bench.store.set_fact(_fact(caller), msgspec.json.encode(accounts).decode())


async def renewed(bench: Workbench, caller: Caller) -> Caller:
    """The same caller, unless its secrets are lost or expired and a later caller has brought good ones."""
    fact = caller.withheld and bench.store.fact(_fact(caller))
    if not fact:
        return caller
    accounts = msgspec.json.decode(fact, type=dict[str, str])
    for other in (caller, *bench.credentials.recent):
        candidate = replace(caller, variables=other.variables, withheld=other.withheld)
        if not bench.credentials.are_lost(candidate) and await _accounts(bench, candidate, list(accounts)) == accounts:
            return candidate
    return caller


async def _accounts(bench: Workbench, caller: Caller, clouds: list[str]) -> dict[str, str]:
    context, found = bench.context(caller), {}

    async def check(cloud: str) -> None:
        with contextlib.suppress(ProviderError):
            found[cloud] = await bench.accounts.check(cloud, None, context)

    await each(map(check, clouds))
    return found


def _fact(caller: Caller) -> str:
    return f"accounts {caller.withheld}"
