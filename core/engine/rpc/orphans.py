"""Finds what costs money at the providers without a record here, and removes it on request."""

import asyncio

from msgspec.structs import replace

from core.engine.context import Workbench
from core.engine.planning import workspaces
from core.engine.rpc import lost_clusters
from core.engine.state.records import Placement
from core.provision.capabilities import Hosted, Tagging
from core.provision.contract import Context
from core.provision.registry import PROVIDERS, provider_for
from core.remote.concurrency import each
from skytui.config.load import load_config
from skytui.model.errors import BadInput, NotSetUp, SkytuiError, WrongState
from skytui.model.infra import Belonging, Orphans, Survey
from skytui.model.requests import Caller
from skytui.sanitise import one_line

_CALLS_IN_A_SURVEY = 4
_REMOVAL_ORDER = ("machine", "address", "disk", "volume")


class OrphanSearch:
    """Each public method is a call of the engine's."""

    def __init__(self, bench: Workbench, unreadable: str = "") -> None:
        self._bench = bench
        self._unreadable = unreadable

    async def orphans(self, caller: Caller) -> Orphans:
        config, recorded = workspaces.usable(load_config(self._bench.home, caller)), self._recorded()
        context = self._bench.context_with(caller, config.settings)
        clouds = [cloud for cloud in PROVIDERS if cloud not in config.workspace.disabled]
        surveys = await each(self._survey(cloud, context) for cloud in clouds)
        surveys += await self._search_for_lost(caller, context, surveys)
        recorded |= self._recorded()  # Launches and teardowns have gone on meanwhile.
        found = sorted(
            (_inert(belonging) for survey in surveys for belonging in survey.belongings),
            key=lambda each: (_REMOVAL_ORDER.index(each.kind), each.cloud, each.region, each.name),
        )
        ours = [each for each in found if each.home_id == context.home_id and each.made_for not in recorded]
        given_up = self._given_up() if ours else set()
        return Orphans(
            ours=tuple(replace(each, may_be_in_use=each.made_for not in given_up) for each in ours),
            others=tuple(each for each in found if each.home_id != context.home_id),
            problems=tuple(one_line(problem) for survey in surveys for problem in survey.problems),
            unreadable=self._unreadable,
        )

    async def remove_orphan(self, caller: Caller, belonging: Belonging) -> None:
        context = self._bench.context(caller)
        if belonging.home_id == context.home_id and belonging.made_for in self._recorded():
            raise WrongState(f"{belonging.name} is no orphan.", fix="`skytui status` and `skytui volumes ls` list it.")
        lost = self._bench.clusters.traces.lost.get(belonging.made_for)
        if lost and belonging.id == lost.order.name:
            await lost_clusters.end(self._bench, lost, caller)
            return
        provider = provider_for(belonging.cloud, context) if belonging.cloud in PROVIDERS else None
        if not isinstance(provider, Tagging):
            raise BadInput(f"Nothing can be removed on {one_line(belonging.cloud)}.")
        await provider.discard(belonging)
        if lost:
            await lost_clusters.look(self._bench, lost, caller, _limit(context))

    async def _search_for_lost(self, caller: Caller, context: Context, surveys: list[Survey]) -> list[Survey]:
        """Those in other accounts than the caller's, those on `local`, and those on hosts that are off."""
        found = {belonging.made_for for survey in surveys for belonging in survey.belongings}
        unseen = [trace for name, trace in self._bench.clusters.traces.lost.items() if name not in found]
        return await each(lost_clusters.look(self._bench, trace, caller, _limit(context)) for trace in unseen)

    async def _survey(self, cloud: str, context: Context) -> Survey:
        provider = provider_for(cloud, context)
        if not isinstance(provider, Tagging):
            return Survey()
        limit = _limit(context)
        try:
            async with asyncio.timeout(limit):
                if not isinstance(provider, Hosted):
                    await self._bench.accounts.check(cloud, None, context, fresh=True)
                return await provider.survey()
        except NotSetUp:
            return Survey()
        except SkytuiError as error:
            return Survey(problems=(f"{cloud}: {error}",))
        except TimeoutError:
            return Survey(problems=(f"{cloud}: no whole answer in {limit:g} s. Raise provision.api_timeout.",))

    def _given_up(self) -> set[str]:
        """Return the orders and volumes that are known to have ended. Others may be newer than a restored database."""
        bench = self._bench
        ended = {placement.order.name for placement in bench.store.ended_placements(Placement) if placement.order}
        purged = {name for name, trace in bench.clusters.traces.lost.items() if trace.purged}
        return ended | purged | bench.sweeper.open.keys() | {volume.id for volume in bench.store.ended_volumes()}

    def _recorded(self) -> set[str]:
        orders = {placement.order.name for placement in self._bench.clusters.placements.values() if placement.order}
        return orders | self._bench.volumes.live.keys()


def _limit(context: Context) -> float:
    return _CALLS_IN_A_SURVEY * context.settings.provision.api_timeout


def _inert(belonging: Belonging) -> Belonging:
    """Anyone in the account can write tags."""
    fields = ("name", "detail", "owner", "cluster", "home_id")
    return replace(belonging, **{field: one_line(getattr(belonging, field)) for field in fields})
