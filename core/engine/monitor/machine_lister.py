"""Asks providers about clusters' machines: one listing for each account and region, however many clusters ask."""

import asyncio
import time
from collections.abc import Sequence

from core.engine.context import Workbench
from core.engine.monitor import spot_prices
from core.provision.contract import MachineState, Sighting

_SHORTEST_GAP = 2  # Between two listings of a region, when clusters that have lost their link keep asking.
_GATHERING = 0.02

Region = tuple[str, str, str | None]


class Listings:
    def __init__(self, bench: Workbench) -> None:
        self._bench = bench
        self._next: dict[Region, asyncio.Task[dict[str, Sighting]]] = {}
        self._askers: dict[Region, set[str]] = {}
        self._latest: dict[Region, tuple[asyncio.Task[dict[str, Sighting]], float]] = {}

    async def look(self, cluster_id: str) -> Sequence[Sighting]:
        """From a listing that begins after this call. Raises if there is no whole one."""
        bench = self._bench
        placement = bench.clusters.placements[cluster_id]
        if not placement.access:
            return await bench.provider(cluster_id, bench.context(placement.caller)).list(placement.machines)
        region = (placement.access.cloud, placement.access.account, placement.access.region)
        await spot_prices.refresh(bench, cluster_id)  # A verdict may end the cluster, so its cost is booked first.
        if region not in self._next:
            self._askers[region] = set()
            gap = min(_SHORTEST_GAP, bench.context(placement.caller).settings.provision.watch_interval)
            self._next[region] = asyncio.create_task(self._list(region, gap))
            self._next[region].add_done_callback(lambda task: task.cancelled() or task.exception())
        self._askers[region].add(cluster_id)
        seen = await asyncio.shield(self._next[region])
        return [
            seen.get(machine.id) or Sighting(machine=machine, state=MachineState.UNKNOWN)
            for machine in placement.machines
        ]

    async def _list(self, region: Region, gap: float) -> dict[str, Sighting]:
        before, began = self._latest.get(region, (None, -gap))
        if before:
            await asyncio.wait([before])
        await asyncio.sleep(max(_GATHERING, began + gap - time.monotonic()))
        self._latest[region] = (self._next.pop(region), time.monotonic())
        placements = [self._bench.clusters.placements.get(asker) for asker in self._askers.pop(region)]
        machines = [machine for placement in placements if placement for machine in placement.machines]
        access = next((placement.access for placement in placements if placement), None)
        if access is None:
            return {}
        async with self._bench.account(access) as provider:
            sightings = await provider.list(machines)
            # The user may have switched accounts since the last check, and there our machines are all missing.
            if any(sighting.state is MachineState.GONE for sighting in sightings):
                async with self._bench.account(access, fresh=True) as verified:
                    sightings = await verified.list(machines)
        return {sighting.machine.id: sighting for sighting in sightings}
