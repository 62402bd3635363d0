"""The engine's own upkeep: saving records, deleting unused files, and updating banners and connections."""

import logging
import time
from collections.abc import Callable, Iterable

from core.engine.accounts.callers import delete_unused_secrets
from core.engine.context import EngineContext
from core.engine.controller import Controller, guarded
from skytui.model.requests import Caller

log = logging.getLogger(__name__)
_CLOCK_JUMP = 20
_CLEANUP_INTERVAL = 60


class Housekeeping(Controller):
    def __init__(self, engine: EngineContext, connected_callers: Callable[[], Iterable[Caller]]) -> None:
        self._engine = engine
        self._connected_callers = connected_callers
        self._ticked_at = self._cleaned_at = time.time()

    def resume(self) -> None:
        clusters = self._engine.clusters
        self._delete_unused_secrets()
        # The config names this installation's Python. It is also the last way to reach clusters that the database lost.
        if self._engine.home.ssh_config.exists() and clusters.machine_files.is_whole:
            clusters.write_ssh_config()

    def tick(self) -> None:
        engine = self._engine
        steps: dict[str, Callable[[], object]] = {
            "Checking the clock": self._reconnect_after_sleep,
            "Saving the records": engine.store.save,
            "Deleting unused files": self._clean_up_if_due,
            "Updating the warnings": lambda: engine.banners.warn(*engine.warnings()),
            "Closing idle connections": engine.links.drop_idle,
            "Updating the banners": lambda: engine.banners.keep_only(self._accounts_in_use()),
        }
        for name, step in steps.items():
            with guarded(name):
                step()

    @property
    def busy(self) -> bool:
        return self._engine.store.is_in_memory

    async def close(self) -> None:
        self._engine.store.save()
        self._delete_unused_secrets()

    def _reconnect_after_sleep(self) -> None:
        before, self._ticked_at = self._ticked_at, time.time()
        if abs(self._ticked_at - before) > _CLOCK_JUMP:
            log.info("The clock jumped, as after a sleep. Reconnecting.")
            self._engine.links.drop_all()
            self._engine.accounts.forget()

    def _clean_up_if_due(self) -> None:
        if abs(time.time() - self._cleaned_at) > _CLEANUP_INTERVAL:
            self._cleaned_at = time.time()
            self._delete_unused_secrets(self._connected_callers())
            self._engine.snapshots.collect()

    def _delete_unused_secrets(self, callers: Iterable[Caller] = ()) -> None:
        if self._engine.clusters.machine_files.is_whole:
            delete_unused_secrets(self._engine.home, self._engine.store, callers)

    def _accounts_in_use(self) -> set[tuple[str, str]]:
        accesses = [placement.access for placement in self._engine.clusters.placements.values()]
        accesses += [unsettled.access for unsettled in self._engine.unsettled_orders.open.values()]
        accesses += [state.access for state in self._engine.volumes.states.values()]
        return {(access.cloud, access.account) for access in accesses if access}
