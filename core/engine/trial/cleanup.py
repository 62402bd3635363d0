"""Tears a trial's cluster down, and asks the provider whether anything of it is left."""

import asyncio
import time

from core.engine.state.records import Arguments, Placement
from core.engine.trial.records import Sheet
from core.provision.capabilities import Firewalled, ListsResources, Remains
from core.provision.contract import MachineState
from core.provision.registry import provider_for
from core.remote.concurrency import each
from skytui.model.errors import ProviderError, SkytuiError

_CALLS_IN_A_LOOK = 6


async def tear_down(sheet: Sheet) -> None:
    """If this fails, the runner keeps trying, and the cluster stays listed."""
    if not sheet.engine.clusters.named(sheet.name):
        sheet.mark("teardown", "skipped", "The cluster had already ended.")
        return
    arguments = Arguments(caller=sheet.caller, reason="its trial has ended", keeps="nothing")
    await sheet.finish(sheet.runner.submit("down", sheet.cluster, arguments))
    sheet.mark("teardown", "passed")


async def find_leftovers(sheet: Sheet) -> None:
    if not sheet.placements:
        sheet.mark("leftovers", "passed", "Nothing was ordered.")
        return
    settings, began = sheet.context.settings.provision, time.time()
    while True:
        # Listings lag, and the sweeper removes a firewall only once its machine has shut down.
        is_sweeping = sheet.placements.keys() & sheet.engine.unsettled_orders.open.keys()
        limit = settings.provider_timeout if is_sweeping else settings.settle_time
        overdue, found = time.time() - began > limit, []
        try:
            async with asyncio.timeout(_CALLS_IN_A_LOOK * settings.api_timeout):
                found = await each(_remains(sheet, placement) for placement in sheet.placements.values())
            left = ", ".join(thing for remains in found for thing in remains.left)
            problem = left and f"Still there: {left}."
        except (SkytuiError, TimeoutError) as error:
            problem = f"The provider could not be searched: {str(error) or 'it did not answer in time.'}"
        may_arrive = any(_is_unanswered(sheet.placements[name]) for name in is_sweeping)
        if overdue or not (problem or may_arrive):
            break
        sheet.waiting(problem or "Waiting for a machine that may arrive late.", limit)
        await asyncio.sleep(min(settings.watch_interval, 0.5 + (time.time() - began) / 4))
    if problem or may_arrive:
        advice = f"See `skytui orphans`, and search the provider's console for {sheet.name}."
        sheet.mark("leftovers", "failed", f"{problem or 'A machine may yet arrive.'} {advice}")
        return
    rented = any(placement.access for placement in sheet.placements.values())
    gone = "No machine, disk, address or firewall is left." if rented else "The node is gone from its host."
    kept = ", ".join(dict.fromkeys(thing for remains in found for thing in remains.kept))
    sheet.mark("leftovers", "passed", gone + f" Kept for later clusters: {kept}." * bool(kept))


def _is_unanswered(placement: Placement) -> bool:
    return not all(machine.provider_id for machine in placement.machines)


async def _remains(sheet: Sheet, placement: Placement) -> Remains:
    order = placement.order
    assert order
    if placement.access is None:
        machine_statuses = await provider_for(order.offer.cloud, sheet.context).list(placement.machines)
        return Remains(
            [f"a node that is {seen.state}" for seen in machine_statuses if seen.state is not MachineState.GONE]
        )
    async with sheet.engine.account(placement.access, sheet.caller, fresh=True) as provider:
        assert isinstance(provider, ListsResources)
        survey = await provider.list_resources()
        if problem := next((text for text in survey.problems if f"/{order.offer.region}" in text), None):
            raise ProviderError(problem)
        billed = [f"{each.kind} ({each.detail})" for each in survey.resources if each.made_for == order.name]
        free = await provider.remains(order, placement.machines) if isinstance(provider, Firewalled) else Remains()
    return Remains([*billed, *free.left], free.kept)
