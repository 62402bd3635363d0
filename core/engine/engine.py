"""Builds the engine's controllers and calls, and runs them until nothing needs the engine."""

import asyncio
import contextlib
import logging
import signal
import time
from collections.abc import Callable

from core import installation
from core.engine.buckets.calls import BucketCalls
from core.engine.buckets.controller import BucketController
from core.engine.budgets.controller import BudgetController
from core.engine.context import EngineContext
from core.engine.controller import Controller, guarded
from core.engine.housekeeping import Housekeeping
from core.engine.managed.calls import ManagedCalls
from core.engine.managed.controller import ManagedJobController
from core.engine.monitor.cluster_poller import ClusterPoller
from core.engine.operations.runner import Runner
from core.engine.outputs.controller import OutputController
from core.engine.pools.calls import PoolCalls
from core.engine.rpc.clusters import ClusterCalls
from core.engine.rpc.infra import InfraCalls
from core.engine.rpc.logins import RETRYING_CALLS, LoginCalls
from core.engine.rpc.orphans import OrphanSearch
from core.engine.rpc.queries import Queries
from core.engine.rpc.remote.file_calls import FileCalls
from core.engine.rpc.remote.node_calls import NodeCalls
from core.engine.rpc.server import Server, Sockets
from core.engine.rpc.streams import Streams
from core.engine.rpc.workspaces import WorkspaceCalls
from core.engine.trial.calls import TrialCalls
from core.engine.trial.controller import TrialController
from core.engine.volumes.calls import VolumeCalls
from core.engine.volumes.controller import VolumeController
from core.remote.concurrency import is_set_within
from core.store.records import Store
from skytui.home import Home
from skytui.model.requests import Caller
from skytui.model.states import ClusterStatus

log = logging.getLogger(__name__)
_TICK = 1
_FIRST_SYNC_TIMEOUT = 3


class Engine:
    def __init__(self, home: Home, store: Store, starter: Caller, *, foreground: bool) -> None:
        self._foreground = foreground
        self._home = home
        self._engine = engine = EngineContext(home, store)
        self._starter = engine.credentials.admit(starter)  # Resumed operations need its secrets before its first call.
        self._runner = runner = Runner(engine)
        managed = ManagedJobController(engine, runner)
        poller = ClusterPoller(engine, runner)
        trials = TrialController(engine, runner)
        volumes = VolumeController(engine)
        # They resume and tick in this order, and close in reverse, so each comes after those whose work it uses.
        self._controllers: list[Controller] = [
            Housekeeping(engine, lambda: self._server.callers),
            runner,
            volumes,
            engine.unsettled_orders,
            managed.pools,
            managed,
            trials,
            poller,
            BudgetController(engine, runner),
            OutputController(engine, runner, managed.records),
            BucketController(engine),
        ]
        handlers = [
            FileCalls(engine, runner, managed.records),
            NodeCalls(engine),
            BucketCalls(engine),
            ClusterCalls(engine, runner),
            LoginCalls(engine, runner),
            InfraCalls(engine),
            Queries(engine, runner, poller),
            OrphanSearch(engine),
            ManagedCalls(engine, managed),
            PoolCalls(engine, managed),
            Streams(engine, runner, managed.records),
            TrialCalls(engine, trials),
            WorkspaceCalls(engine, managed.records),
            VolumeCalls(engine, volumes),
        ]
        self._server = Server(handlers, self._until_synced, foreground=foreground, may_end=self._may_end)
        self._server.on_call = lambda method: engine.logins.allow_retries() if method in RETRYING_CALLS else None
        self._sockets = Sockets(home, self._server, engine.admit, starter, self._is_stale)
        store.on_damage = self._server.fail_calls

    async def run(self, on_ready: Callable[[], None]) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self._server.stop.set)
        for controller in self._controllers:
            controller.resume()  # A failure ends the start, or else the files of work left behind would be deleted.
        self._first_sync = asyncio.create_task(self._sync_clusters())
        self._engine.snapshots.collect()
        await self._sockets.listen()
        on_ready()
        try:
            await self._tick_until_idle()
        finally:
            self._sockets.close()
            for controller in reversed(self._controllers):
                with guarded(f"Closing {type(controller).__name__}"):
                    await controller.close()

    def _may_end(self) -> bool:
        return bool(self._engine.store.damage) or self._engine.store.save()

    def _is_stale(self) -> bool:
        """Return whether a client should replace this engine with a new one."""
        store = self._engine.store
        return bool(store.damage) or (not store.is_in_memory and installation.has_changed())

    async def _sync_clusters(self) -> None:
        """Learn which timers fired and which jobs ended while no engine ran. Calls wait a moment for this."""
        clusters = self._engine.clusters.live
        watchers = self._runner.watchers.by_cluster
        events = [watcher.looked for key, watcher in watchers.items() if clusters[key].status is ClusterStatus.UP]
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_FIRST_SYNC_TIMEOUT):
                for event in events:
                    await event.wait()
                await self._runner.wait_for_transitions()

    async def _until_synced(self) -> None:
        await asyncio.shield(self._first_sync)

    async def _tick_until_idle(self) -> None:
        calls = 0
        leave_at: float | None = None
        while not await is_set_within(self._server.stop, _TICK):
            if self._engine.store.damage:  # The next engine refuses the database.
                return
            for controller in self._controllers:
                with guarded(f"A tick of {type(controller).__name__}"):
                    controller.tick()
            with guarded("Deciding whether the engine is needed"):
                if not self._home.engine_lock.exists():
                    log.info("The home has been removed.")
                    return
                await self._sockets.listen()  # The system may have deleted the socket from /tmp.
                is_needed = self._foreground or self._server.clients or any(each.busy for each in self._controllers)
                if is_needed or calls != self._server.calls:
                    calls, leave_at = self._server.calls, None
                elif leave_at is None:
                    leave_at = time.time() + self._engine.context(self._starter).settings.engine.idle_timeout
                elif time.time() >= leave_at:
                    log.info("Nothing has needed the engine for a while.")
                    return
