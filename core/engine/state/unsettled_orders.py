"""Keeps an order open after it was given up without an answer, and terminates what arrives for it late."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager

import msgspec
from msgspec import Struct

from core.engine.controller import surviving
from core.engine.state.records import Access, Placement
from core.provision.contract import Machine, Order, Provider
from core.store.records import Store
from skytui.model.errors import SkytuiError

log = logging.getLogger(__name__)
_FACT = "unsettled_orders"
_SWEEPS = 8  # In one settling time.
_PATIENCE = 3600  # After that an order whose provider is out of reach waits for the next engine.
_PAUSE_AFTER_FAILURE = 30


class _Unsettled(Struct, frozen=True):
    order: Order
    access: Access
    until: float
    pause: float


class LogReporter:
    """A Reporter for work that belongs to no operation."""

    def note(self, text: str) -> None:
        log.info("%s", text)

    def waiting(self, detail: str, limit: float | None = None) -> None:
        pass

    def record(self, machines: Sequence[Machine]) -> None:
        pass


class UnsettledOrders:
    def __init__(self, store: Store, account: Callable[..., AbstractAsyncContextManager[Provider]]) -> None:
        self._store = store
        self._account = account
        self.open = msgspec.json.decode(store.fact(_FACT) or "{}", type=dict[str, _Unsettled])
        self._tasks: dict[str, asyncio.Task[None]] = {}

    @property
    def busy(self) -> bool:
        return any(time.time() < each.until + _PATIENCE for each in self.open.values())

    def resume(self) -> None:
        for name in self.open.keys() - self._tasks.keys():
            self._tasks[name] = asyncio.create_task(self._sweep(name))

    def add(self, placement: Placement, settle_time: float) -> None:
        assert placement.order and placement.access
        pause = max(0.25, settle_time / _SWEEPS)
        self.open[placement.order.name] = _Unsettled(
            placement.order, placement.access, time.time() + settle_time, pause
        )
        self._save()
        self.resume()

    async def _sweep(self, name: str) -> None:
        unsettled = self.open[name]
        while True:
            await asyncio.sleep(unsettled.pause)
            unsettled = self.open[name]
            last = time.time() >= unsettled.until
            with surviving(f"Sweeping order {name}"):
                if await self._terminate(unsettled, fresh=last):
                    if not last:
                        continue
                    if self.open[name] is unsettled:  # Otherwise it was opened again meanwhile.
                        del self.open[name], self._tasks[name]
                        break
            await asyncio.sleep(min(_PAUSE_AFTER_FAILURE, 4 * unsettled.pause))
        with surviving("Closing a swept order"):  # The next engine would sweep it once more.
            self._save()

    async def _terminate(self, unsettled: _Unsettled, *, fresh: bool) -> bool:
        try:
            async with self._account(unsettled.access, fresh=fresh) as provider:
                await provider.terminate(unsettled.order, (), LogReporter())
        except SkytuiError as error:
            log.info("Order %s stays open: %s", unsettled.order.name, error)
            return False
        return True

    def _save(self) -> None:
        self._store.set_fact(_FACT, msgspec.json.encode(self.open).decode())
