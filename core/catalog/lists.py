"""Holds an engine's price lists. None is fetched before someone asks for it."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from core.catalog import cache
from core.catalog.loader import PriceListLoader
from core.catalog.source import source_of
from skytui.home import Home
from skytui.model.prices import Prices
from skytui.model.requests import Caller

_PROGRESS_INTERVAL = 0.05


class Catalog:
    def __init__(self) -> None:
        self._loaders: dict[Path, PriceListLoader] = {}

    def loader(self, home: Home, caller: Caller, cloud: str) -> PriceListLoader:
        source = source_of(caller)
        path = cache.path_of(home, source, cloud)
        if path not in self._loaders:
            self._loaders[path] = PriceListLoader(cloud, source, path)
        return self._loaders[path]

    def first_downloads(self) -> list[Prices]:
        """Return the downloads that a plan has to wait for, once their first bytes have come."""
        states = [loader.state for loader in self._loaders.values() if loader.copy is None]
        return [state for state in states if state.loading and state.received]


async def state_changes(loaders: Sequence[PriceListLoader], *, until_fresh: bool) -> AsyncIterator[Prices]:
    """Yield each list's state as it changes, until none is loading. Without `until_fresh`, an old copy is enough."""
    told: dict[PriceListLoader, Prices] = {}
    sent: dict[PriceListLoader, cache.Copy] = {}
    while True:
        for loader in loaders:
            state, copy = loader.state, loader.copy
            if copy and sent.get(loader) is not copy:
                sent[loader] = copy
                yield replace(state, gpus=copy.prices.gpu_prices)
            elif told.get(loader) != state:
                yield state
            told[loader] = state
        if not any(state.loading and (until_fresh or state.as_of is None) for state in told.values()):
            return
        await asyncio.sleep(_PROGRESS_INTERVAL)
