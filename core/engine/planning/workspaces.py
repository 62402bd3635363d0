"""Ties new clusters and jobs to their workspace and its accounts, whatever the config says later."""

import asyncio
import contextlib
from collections.abc import Sequence

from msgspec.structs import replace

from core.engine.context import EngineContext
from core.engine.volumes import planning as volume_planning
from core.provision.capabilities import HasHosts
from core.provision.contract import ProviderContext
from core.provision.registry import PROVIDERS, provider_for
from core.remote.concurrency import each
from skytui.config import workspaces
from skytui.config.load import Config, load_config
from skytui.model.errors import BadCredentials, BadInput, Scope, SkytuiError, WrongState
from skytui.model.offer import Offer
from skytui.model.requests import Caller, LaunchRequest
from skytui.model.task import Task
from skytui.model.workspace import Owned, Workspace


def usable(config: Config) -> Config:
    if refusal := config.workspace.refusal:
        raise BadInput(str(replace(refusal, suggestion="")), fix=refusal.suggestion)
    return config


def pinned(engine: EngineContext, caller: Caller, tasks: Sequence[Task] = (), onto: Owned | None = None) -> Caller:
    """Return the caller with its workspace's settings fixed, for storing. A task's `config` may name the workspace.

    The workspace of the cluster or pool in `onto` stays usable, even if the config no longer has it.
    """
    if caller.workspace:
        return caller
    configs = [load_config(engine.home, caller, own) for own in [task.config for task in tasks] or [{}]]
    for config in configs:
        if config.workspace.name in config.workspace.names or not (onto and onto.workspace == config.workspace.name):
            usable(config)
    names = {config.workspace.name for config in configs}
    if len(names) > 1:
        raise BadInput(f"The tasks are for the workspaces {', '.join(sorted(names))}.", fix="Choose one with -w.")
    config = configs[0]
    if tasks and tasks[0].config:  # A task's own config must not apply to the other tasks.
        config = load_config(engine.home, caller.choosing(config.workspace.name))
    active, keys = config.workspace, workspaces.ACCOUNT_KEYS
    # Null stands for a key that is not set now, so that setting it later changes nothing.
    own = active.keys | {
        cloud: {name: None for section, name in keys if section == cloud} | active.keys.get(cloud, {})
        for cloud, _ in keys
    }
    layer = workspaces.nested({key: getattr(getattr(config.settings, key[0]), key[1]) for key in keys})
    if config.settings.aws.profile:  # Keys that it does not use must not be missed after a restart.
        caller = engine.credentials.withhold(engine.context_with(caller, config.settings).caller)
    return replace(caller, workspace=Workspace(active.name, layer | {"workspaces": {active.name: own}}))


def require_same(thing: str, its: str, caller: Caller) -> None:
    if its != caller.workspace_name:
        raise WrongState(
            f"{thing} is in workspace {its}, and the active one is {caller.workspace_name}.",
            fix=f"Switch to it (-w {its}), or use another name.",
        )


async def with_accounts(engine: EngineContext, caller: Caller, tasks: Sequence[Task]) -> Caller:
    """Add the accounts that the credentials open now, so that work which launches later uses no others."""
    assert caller.workspace
    accounts: dict[str, str] = {}
    for task in tasks:
        for key, account in (await _accounts_for(engine, caller, task)).items():
            accounts[key] = account if accounts.get(key, account) == account else ""  # Each task chooses its own.
    accounts |= {key: account for key, account in caller.workspace.accounts.items() if account}
    return replace(caller, workspace=replace(caller.workspace, accounts=accounts))


def require_account(caller: Caller, offer: Offer, account: str) -> None:
    """Refuse an offer in another account than the one that the work was submitted in."""
    accounts = caller.workspace.accounts if caller.workspace else {}
    its = accounts.get(offer.cloud, accounts.get(_key(offer.cloud, offer.region)))
    places = [key for key in accounts if key.startswith(f"{offer.cloud}/")]
    if its is None and places:
        message = f"It was submitted for {', '.join(places)}, and not for {offer.infra}."
        raise BadCredentials(message, fix="Switch back, or submit it again.", scope=Scope.REGION)
    _require_unchanged(offer.cloud, its, account)


async def require_account_at(engine: EngineContext, cloud: str, context: ProviderContext) -> None:
    """Refuse to create a resource other than a machine in another account than the work was submitted in."""
    workspace = context.caller.workspace
    if workspace and (its := workspace.accounts.get(cloud)):
        _require_unchanged(cloud, its, await engine.accounts.check(cloud, None, context, fresh=True))


def _require_unchanged(cloud: str, its: str | None, account: str) -> None:
    if its and its != account:
        message = f"Your {cloud} credentials are those of {account}, and this was submitted in {its}."
        raise BadCredentials(message, fix="Switch back to that account.", scope=Scope.PROVIDER)


def _key(cloud: str, place: str | None) -> str:
    return f"{cloud}/{place}" if place else cloud


async def _accounts_for(engine: EngineContext, caller: Caller, task: Task) -> dict[str, str]:
    config = load_config(engine.home, caller, task.config)
    context = engine.context_with(caller, config.settings)
    asked = {}
    for wanted in volume_planning.pin(engine, LaunchRequest(task=task))[0].values():
        for cloud in PROVIDERS.keys() & {wanted.cloud} if wanted.cloud else PROVIDERS:
            for place in await _places(cloud, wanted.region, context, config):
                asked[_key(cloud, place)] = (cloud, place)
    found = await each(_account(engine, cloud, place, context) for cloud, place in asked.values())
    return dict(zip(asked, found, strict=True))


async def _places(cloud: str, region: str | None, context: ProviderContext, config: Config) -> Sequence[str | None]:
    provider, allowed = provider_for(cloud, context), config.settings.allowed_clouds
    if not provider.traits.rented or cloud in config.workspace.disabled or cloud not in (allowed or PROVIDERS):
        return ()
    if not isinstance(provider, HasHosts):
        return (None,)
    with contextlib.suppress(SkytuiError):
        return (region,) if region else await provider.places()
    return ()


async def _account(engine: EngineContext, cloud: str, place: str | None, context: ProviderContext) -> str:
    with contextlib.suppress(SkytuiError, TimeoutError):
        async with asyncio.timeout(context.settings.provision.plan_timeout):
            return await engine.accounts.check(cloud, place, context)
    return ""
