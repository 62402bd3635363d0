"""The calls behind the price browser, `gpus list` and the progress of a plan."""

from collections.abc import AsyncIterator

from core.catalog.lists import news
from core.engine.context import Workbench
from skytui.model.errors import BadInput
from skytui.model.prices import PRICED_CLOUDS, Prices
from skytui.model.requests import Caller


class PriceCalls:
    """Each public method is a call of the engine's."""

    def __init__(self, bench: Workbench) -> None:
        self._bench = bench

    async def price_downloads(self, caller: Caller) -> list[Prices]:
        return self._bench.catalog.first_downloads()

    async def prices(
        self, caller: Caller, clouds: list[str], refresh: bool, until_fresh: bool
    ) -> AsyncIterator[Prices]:
        if unknown := [cloud for cloud in clouds if cloud not in PRICED_CLOUDS]:
            raise BadInput(f"There is no price list for {unknown[0]}.", fix=f"Name one of {', '.join(PRICED_CLOUDS)}.")
        context = self._bench.context(caller)
        allowed = context.settings.allowed_clouds
        clouds = clouds or [cloud for cloud in PRICED_CLOUDS if allowed is None or cloud in allowed]
        keepers = [context.catalog.keeper(context.home, context.caller, cloud) for cloud in clouds]
        for keeper in keepers:
            keeper.refresh(context.settings.provision.api_timeout, force=refresh)
        async for state in news(keepers, until_fresh=until_fresh):
            yield state
