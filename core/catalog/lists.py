"""The price lists that an engine holds. None is fetched before someone asks for it."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from core.catalog import cache
from core.catalog.loader import Keeper
from core.catalog.source import source_of
from skytui.home import Home
from skytui.model.prices import Prices
from skytui.model.requests import Caller

_PROGRESS_INTERVAL = 0.05


class Catalog:
    def __init__(self) -> None:
        self._keepers: dict[Path, Keeper] = {}

    def keeper(self, home: Home, caller: Caller, cloud: str) -> Keeper:
        source = source_of(caller)
        path = cache.path_of(home, source, cloud)
        if path not in self._keepers:
            self._keepers[path] = Keeper(cloud, source, path)
        return self._keepers[path]

    def first_downloads(self) -> list[Prices]:
        """Those that a plan has to wait for, once their first bytes have come."""
        states = [keeper.state for keeper in self._keepers.values() if keeper.copy is None]
        return [state for state in states if state.loading and state.received]


async def news(keepers: Sequence[Keeper], *, until_fresh: bool) -> AsyncIterator[Prices]:
    """Each list's state, and again as it changes, until none is loading or, short of `until_fresh`, lacking."""
    told: dict[Keeper, Prices] = {}
    sent: dict[Keeper, cache.Copy] = {}
    while True:
        for keeper in keepers:
            state, copy = keeper.state, keeper.copy
            if copy and sent.get(keeper) is not copy:
                sent[keeper] = copy
                yield replace(state, gpus=copy.prices.gpu_prices)
            elif told.get(keeper) != state:
                yield state
            told[keeper] = state
        if not any(state.loading and (until_fresh or state.as_of is None) for state in told.values()):
            return
        await asyncio.sleep(_PROGRESS_INTERVAL)
