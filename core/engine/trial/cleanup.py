"""Tears a trial's cluster down, and asks the provider whether anything of it is left."""

import asyncio
import time

from core.engine.state.records import Arguments, Placement
from core.engine.trial.records import TrialRun
from core.provision.capabilities import Leftovers, ListsLeftovers, ListsResources
from core.provision.contract import MachineState
from core.provision.registry import provider_for
from core.remote.concurrency import each
from skytui.model.errors import ProviderError, SkytuiError

_CALLS_IN_A_SEARCH = 6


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
