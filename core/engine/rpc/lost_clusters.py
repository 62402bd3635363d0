"""Looks at the clusters that only a trace is left of, and ends them: each in its own account, or on its own hosts."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from core.engine.context import Workbench
from core.engine.state.machine_files import Trace
from core.engine.state.records import Placement
from core.engine.state.unsettled_orders import LogReporter
from core.provision.contract import Lingering, MachineState, Provider
from core.provision.registry import provider_for
from skytui.model.errors import SkytuiError
from skytui.model.infra import Belonging, Survey
from skytui.model.requests import Caller


async def look(bench: Workbench, trace: Trace, caller: Caller, limit: float) -> Survey:
    """The whole cluster as one belonging. Once its provider says that it is gone, it is forgotten."""
    order = trace.order
    try:
        async with asyncio.timeout(limit), _provider(bench, trace, caller) as provider:
            sightings = await provider.list(trace.machines)
    except (SkytuiError, TimeoutError) as error:
        return _unknown(bench, trace, str(error) or f"No answer in {limit:g} s.")
    left = [each for each in sightings if each.state is not MachineState.GONE]
    if not left:
        bench.clusters.traces.forget(order.name)
        return Survey()
    if all(each.state is MachineState.UNKNOWN for each in left):
        return _unknown(bench, trace, left[0].reason)
    states = ", ".join(sorted({each.state for each in left}))
    belonging = Belonging(
        cloud=order.offer.cloud,
        region=order.offer.region or "",
        zone=trace.machines[0].zone,
        kind="machine",
        id=order.name,
        name=order.name,
        detail=f"{len(left)} node{'s' * (len(left) > 1)}, {states}",
        hourly=sum(e.machine.stopped_price if e.state is MachineState.STOPPED else e.machine.price for e in left),
        created_at=trace.machines[0].created_at or None,
        home_id=order.home_id,
        owner=order.owner,
        cluster=order.cluster,
        made_for=order.name,
    )
    return Survey(belongings=(belonging,))


async def end(bench: Workbench, trace: Trace, caller: Caller) -> None:
    async with _provider(bench, trace, caller) as provider:
        try:
            await provider.terminate(trace.order, trace.machines, LogReporter())
        except Lingering:
            placement = Placement(caller=caller, access=trace.access, order=trace.order)
            bench.sweeper.add(placement, settle_time=0)
    bench.clusters.traces.forget(trace.order.name)


def _unknown(bench: Workbench, trace: Trace, why: str) -> Survey:
    order = trace.order
    way_out = f"If it is gone, delete {bench.clusters.traces.path(order.name)} and run `skytui engine stop`."
    fate = "purged" if trace.purged else "lost"
    return Survey(problems=(f"{order.offer.infra}, for the {fate} cluster {order.cluster}: {why} {way_out}",))


@contextlib.asynccontextmanager
async def _provider(bench: Workbench, trace: Trace, caller: Caller) -> AsyncIterator[Provider]:
    if trace.access:
        async with bench.account(trace.access, caller, fresh=True) as provider:
            yield provider
    else:
        yield provider_for(trace.order.offer.cloud, bench.context(caller))
