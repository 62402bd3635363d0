"""Runs the engine from its first client until nothing needs it."""

import asyncio
import contextlib
import logging
import signal
import time
from collections.abc import Callable, Iterable

from core import installation
from core.engine.accounts import config_secrets
from core.engine.buckets.calls import BucketCalls
from core.engine.buckets.controller import BucketController
from core.engine.budgets.controller import BudgetController
from core.engine.context import EngineContext
from core.engine.controller import surviving
from core.engine.managed.calls import ManagedCalls
from core.engine.managed.controller import ManagedJobController
from core.engine.monitor.cluster_poller import ClusterPoller
from core.engine.monitor.watcher import WATCHED
from core.engine.operations.runner import Runner
from core.engine.outputs.controller import OutputController
from core.engine.pools.calls import PoolCalls
from core.engine.rpc.clusters import ClusterCalls
from core.engine.rpc.infra import InfraCalls, PriceCalls
from core.engine.rpc.logins import RETRYING_CALLS, LoginCalls
from core.engine.rpc.orphans import OrphanSearch
from core.engine.rpc.queries import HookCalls, Queries
from core.engine.rpc.remote.file_calls import FileCalls
from core.engine.rpc.remote.node_calls import NodeCalls
from core.engine.rpc.server import Server
from core.engine.rpc.sockets import Sockets
from core.engine.rpc.streams import Streams
from core.engine.rpc.workspaces import WorkspaceCalls
from core.engine.trial.calls import TrialCalls, Trials
from core.engine.volumes.calls import VolumeCalls
from core.engine.volumes.controller import VolumeController
from core.remote.concurrency import is_set_within
from core.store.records import Store
from skytui.home import Home
from skytui.model.requests import Caller
from skytui.model.states import ClusterStatus

log = logging.getLogger(__name__)
_TICK = 1
_CLOCK_JUMP = 20
_FIRST_LOOK_LIMIT = 3
_TIDY_EVERY = 60


class Engine:
    def __init__(self, home: Home, store: Store, starter: Caller, *, foreground: bool) -> None:
        self._foreground = foreground
        self._home = home
        self._engine = engine = EngineContext(home, store)
        self._starter = engine.credentials.admit(starter)  # Resumed operations need its secrets before its first call.
        self._runner = runner = Runner(engine)
        self._scheduler = ManagedJobController(engine, runner)
        self._poller = ClusterPoller(engine, runner)
        self._budgets = BudgetController(engine, runner)
        self._outputs = OutputController(engine, runner, self._scheduler.records)
        self._trials = Trials(engine, runner)
        self._volumes = VolumeController(engine)
        self._buckets = BucketController(engine)
        engine.buckets.open_jobs = self._scheduler.records.jobs
        engine.buckets.pools = self._scheduler.records.pools
        handlers = [
            FileCalls(engine, runner, self._scheduler.records),
            NodeCalls(engine),
            BucketCalls(engine),
            ClusterCalls(engine, runner),
            HookCalls(engine),
            LoginCalls(engine, runner),
            InfraCalls(engine),
            Queries(engine, runner, self._poller),
            OrphanSearch(engine),
            ManagedCalls(engine, self._scheduler),
            PoolCalls(engine, self._scheduler),
            Streams(engine, runner, self._scheduler.records),
            PriceCalls(engine),
            TrialCalls(engine, self._trials),
            WorkspaceCalls(engine, self._scheduler.records),
            VolumeCalls(engine, self._volumes),
        ]
        self._server = Server(handlers, self._looked, foreground=foreground, may_end=self._may_end)
        self._server.on_call = lambda method: engine.logins.allow_retries() if method in RETRYING_CALLS else None
        self._sockets = Sockets(home, self._server, engine.admit, starter, self._is_stale)
        self._ticked_at = self._tidied_at = time.time()
        store.on_damage = self._server.fail_calls

    async def run(self, on_ready: Callable[[], None]) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self._server.stop.set)
        self._tidy()
        # The config names this installation's Python. It is also the last way to reach clusters that the database lost.
        if self._home.ssh_config.exists() and self._engine.clusters.machine_files.is_whole:
            self._engine.clusters.write_ssh_config()
        self._runner.resume()
        self._volumes.resume()
        self._engine.unsettled_orders.resume()
        self._scheduler.resume()
        self._trials.resume()
        self._first_look = asyncio.create_task(self._look())
        self._engine.snapshots.collect()
        await self._sockets.listen()
        on_ready()
        try:
            await self._keep_house()
        finally:
            self._sockets.close()
            self._scheduler.close()
            await self._runner.close()
            await self._volumes.close()
            self._engine.store.save()
            self._tidy()

    def _tidy(self, callers: Iterable[Caller] = ()) -> None:
        if self._engine.clusters.machine_files.is_whole:
            config_secrets.delete_unused(self._home, self._engine.store, callers)

    def _may_end(self) -> bool:
        return bool(self._engine.store.damage) or self._engine.store.save()

    def _is_stale(self) -> bool:
        store = self._engine.store
        return bool(store.damage) or (not store.is_in_memory and installation.has_changed())

    async def _look(self) -> None:
        """Timers have fired and jobs have ended while no engine ran. Answers wait a moment for that news."""
        clusters = self._engine.clusters.live
        watchers = self._runner.watchers.by_cluster
        events = [watcher.looked for key, watcher in watchers.items() if clusters[key].status is ClusterStatus.UP]
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_FIRST_LOOK_LIMIT):
                for event in events:
                    await event.wait()
                await self._runner.conclusions()

    async def _looked(self) -> None:
        await asyncio.shield(self._first_look)

    async def _keep_house(self) -> None:
        calls = 0
        leave_at: float | None = None
        while not await is_set_within(self._server.stop, _TICK):
            if self._engine.store.damage:  # The next engine refuses the database.
                return
            self._tick()
            with surviving("Deciding whether the engine is needed"):
                if not self._home.engine_lock.exists():
                    log.info("The home has been removed.")
                    return
                await self._sockets.listen()  # Systems clean /tmp.
                if self._foreground or self._is_needed() or calls != self._server.calls:
                    calls, leave_at = self._server.calls, None
                elif leave_at is None:
                    leave_at = time.time() + self._engine.context(self._starter).settings.engine.idle_timeout
                elif time.time() >= leave_at:
                    log.info("Nothing has needed the engine for a while.")
                    return

    def _tick(self) -> None:
        """Each chore runs whatever the others do, since some of them end bills."""
        engine = self._engine
        chores: dict[str, Callable[[], object]] = {
            "Checking the clock": self._notice_clock_jump,
            "Saving the records": engine.store.save,
            "Deleting unused secrets": self._tidy_now_and_then,
            "Updating the warnings": lambda: engine.banners.warn(*engine.warnings()),
            "Closing idle connections": engine.links.drop_idle,
            "Listing machines": self._poller.tick,
            "Enforcing budgets": self._budgets.tick,
            "Collecting results": self._outputs.tick,
            "Looking after buckets": self._buckets.tick,
            "Updating the banners": lambda: engine.banners.keep_only(self._accounts_in_use()),
        }
        for name, chore in chores.items():
            with surviving(name):
                chore()

    def _notice_clock_jump(self) -> None:
        before, self._ticked_at = self._ticked_at, time.time()
        if abs(self._ticked_at - before) > _CLOCK_JUMP:
            log.info("The clock jumped, as after a sleep. Reconnecting.")
            self._engine.links.drop_all()
            self._engine.accounts.forget()

    def _tidy_now_and_then(self) -> None:
        if abs(time.time() - self._tidied_at) > _TIDY_EVERY:
            self._tidied_at = time.time()
            self._tidy(self._server.callers)
            self._engine.snapshots.collect()

    def _accounts_in_use(self) -> set[tuple[str, str]]:
        accesses = [placement.access for placement in self._engine.clusters.placements.values()]
        accesses += [unsettled.access for unsettled in self._engine.unsettled_orders.open.values()]
        accesses += [state.access for state in self._engine.volumes.states.values()]
        return {(access.cloud, access.account) for access in accesses if access}

    def _is_needed(self) -> bool:
        # Timers fire without us, but we restart a daemon that a reboot has ended, and collect the last logs.
        open_jobs = self._engine.jobs.open
        counting = any(
            cluster.status in WATCHED and (cluster.autostop or cluster.budget or open_jobs.get(cluster.id))
            for cluster in self._engine.clusters.live.values()
        )
        # A rule for the user's address has to go when that address changes.
        counting |= any(
            each.access and each.ports and (each.ports.address or not each.ports.applied)
            for key, each in self._engine.clusters.placements.items()
            if self._engine.clusters.live[key].status in WATCHED
        )
        working = self._runner.open or self._runner.retries or self._engine.unsettled_orders.busy or self._volumes.tasks
        if self._engine.store.is_in_memory or self._outputs.busy or self._trials.busy:
            return True
        return bool(self._server.clients or working or self._scheduler.busy or self._buckets.busy or counting)
