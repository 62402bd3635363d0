"""Runs trials. A trial goes on without its client, and after a restart the next engine removes its machine."""

import asyncio
import platform
import time
from functools import partial
from secrets import token_hex

import msgspec

from core.engine.context import EngineContext
from core.engine.controller import Controller, KeyedTasks, guarded
from core.engine.operations.runner import Runner
from core.engine.state.records import Arguments, Placement
from core.engine.trial.checks import Checks
from core.engine.trial.records import TrialRun, TrialState
from core.provision.capabilities import Leftovers, ListsLeftovers, ListsResources
from core.provision.contract import MachineState
from core.provision.registry import PROVIDERS, provider_for
from core.remote.concurrency import each
from skytui import __version__
from skytui.model.errors import BadInput, EngineError, ProviderError, SkytuiError
from skytui.model.infra import Trial
from skytui.model.requests import Caller, LaunchRequest

_FACT = "trials"
_CLEANUP_CHECKS = ("teardown", "leftovers")
_CALLS_IN_A_SEARCH = 6


class TrialController(Controller):
    def __init__(self, engine: EngineContext, runner: Runner) -> None:
        self._engine, self._runner = engine, runner
        self.runs: dict[str, TrialRun] = {}  # This has only the trials of this engine.
        self._checks = KeyedTasks[str]("Checking {}", longest_pause=None)
        self._cleanups = KeyedTasks[str]("Cleaning up after {}", longest_pause=None)

    @property
    def busy(self) -> bool:
        return bool(self._cleanups)

    def resume(self) -> None:
        for state in msgspec.json.decode(self._engine.store.fact(_FACT) or "[]", type=list[TrialState]):
            run = self.runs[state.trial.cluster] = TrialRun(self._engine, self._runner, state, self._save)
            restarted = EngineError("The engine was restarted.", fix="Run the trial again.")
            self._cleanups.start(run.name, partial(self._clean_up, run, None if state.trial.cancelled else restarted))

    async def close(self) -> None:
        await self._cleanups.close()  # These go first, since they begin once the checks have ended.
        await self._checks.close()

    def start(self, caller: Caller, request: LaunchRequest) -> Trial:
        self._engine.store.require_saved()
        wanted, name = request.task.resources[0], f"trial-{token_hex(3)}"
        if wanted.cloud not in PROVIDERS:
            raise BadInput(f"skytui does not launch on {wanted.cloud}.")
        software = f"skytui {__version__}, Python {platform.python_version()}, {platform.system()} {platform.machine()}"
        trial = Trial(cluster=name, infra=wanted.cloud, software=software, started_at=time.time())
        run = self.runs[name] = TrialRun(self._engine, self._runner, TrialState(trial, caller), self._save)
        run.locate(wanted.cloud, wanted.region)
        self._save()
        self._checks.start(name, partial(_run_checks, run, request))
        self._cleanups.start(name, partial(self._clean_up, run))
        return run.trial

    def cancel(self, name: str) -> None:
        if self._checks.cancel(name):
            self.runs[name].update(cancelled=True)

    async def _clean_up(self, run: TrialRun, error: Exception | None = None) -> None:
        await self._checks.wait(run.name)
        with guarded("Closing a trial's checks"):
            _close_checks(run, error)
        with run.check("teardown"):
            await tear_down(run)
        with run.check("leftovers"):
            await find_leftovers(run)
        now, clusters = time.time(), self._engine.clusters
        cluster = clusters.named(run.name) or self._engine.store.latest_cluster(run.name)
        run.update(ended_at=now, cost=cluster.cost(0, now) if cluster else 0.0)
        self._save()

    def _save(self) -> None:
        unfinished = [run.state for run in self.runs.values() if not run.trial.ended_at]
        with guarded("Storing the trials"):  # A failing disk must not keep a machine from being torn down.
            self._engine.store.set_fact(_FACT, msgspec.json.encode(unfinished).decode())


async def _run_checks(run: TrialRun, request: LaunchRequest) -> None:
    try:
        await Checks(run).run(request)
    except Exception as error:
        _close_checks(run, error)


def _close_checks(run: TrialRun, error: Exception | None) -> None:
    """Fail the first open check with the error, and skip the other open ones."""
    for check in run.trial.checks:
        if check.name not in _CLEANUP_CHECKS and check.result in ("waiting", "running"):
            if error:
                run.fail(check.name, error)
                error = None
            else:
                run.mark(check.name, "skipped", "Cancelled." if run.trial.cancelled else "Not reached.")


async def tear_down(run: TrialRun) -> None:
    """Tear the trial's cluster down. If that fails, the runner retries it, and the cluster stays listed."""
    if not run.engine.clusters.named(run.name):
        run.mark("teardown", "skipped", "The cluster had already ended.")
        return
    arguments = Arguments(caller=run.caller, reason="its trial has ended", keeps="nothing")
    await run.finish(run.runner.submit("down", run.cluster, arguments))
    run.mark("teardown", "passed")


async def find_leftovers(run: TrialRun) -> None:
    if not run.placements:
        run.mark("leftovers", "passed", "Nothing was ordered.")
        return
    settings, began = run.context.settings.provision, time.time()
    while True:
        # Listings lag, and UnsettledOrders removes a firewall only once its machine has shut down.
        is_sweeping = run.placements.keys() & run.engine.unsettled_orders.open.keys()
        limit = settings.provider_timeout if is_sweeping else settings.settle_time
        overdue, found = time.time() - began > limit, []
        try:
            async with asyncio.timeout(_CALLS_IN_A_SEARCH * settings.api_timeout):
                found = await each(_remains(run, placement) for placement in run.placements.values())
            left = ", ".join(thing for each in found for thing in each.left)
            problem = left and f"Still there: {left}."
        except (SkytuiError, TimeoutError) as error:
            problem = f"The provider could not be searched: {str(error) or 'it did not answer in time.'}"
        may_arrive = any(not machine.provider_id for name in is_sweeping for machine in run.placements[name].machines)
        if overdue or not (problem or may_arrive):
            break
        run.waiting(problem or "Waiting for a machine that may arrive late.", limit)
        await asyncio.sleep(min(settings.watch_interval, 0.5 + (time.time() - began) / 4))
    if problem or may_arrive:
        advice = f"See `skytui orphans`, and search the provider's console for {run.name}."
        run.mark("leftovers", "failed", f"{problem or 'A machine may yet arrive.'} {advice}")
        return
    rented = any(placement.access for placement in run.placements.values())
    gone = "No machine, disk, address or firewall is left." if rented else "The node is gone from its host."
    kept = ", ".join(dict.fromkeys(thing for each in found for thing in each.kept))
    run.mark("leftovers", "passed", gone + f" Kept for later clusters: {kept}." * bool(kept))


async def _remains(run: TrialRun, placement: Placement) -> Leftovers:
    order = placement.order
    assert order
    if placement.access is None:
        listed = await provider_for(order.offer.cloud, run.context).list(placement.machines)
        return Leftovers([f"a node that is {seen.state}" for seen in listed if seen.state is not MachineState.GONE])
    async with run.engine.account(placement.access, run.caller, fresh=True) as provider:
        assert isinstance(provider, ListsResources)
        listing = await provider.list_resources()
        if order.offer.region in listing.unsearched:
            raise ProviderError(" ".join(listing.problems))
        billed = [f"{each.kind} ({each.detail})" for each in listing.resources if each.made_for == order.name]
        free = Leftovers()
        if isinstance(provider, ListsLeftovers):
            free = await provider.list_leftovers(order, placement.machines)
    return Leftovers([*billed, *free.left], free.kept)
