"""The watchers of all the clusters that are up."""

import asyncio
import os

from msgspec.structs import replace

from core.engine.context import Workbench
from core.engine.monitor.machine_lister import Listings
from core.engine.monitor.watcher import Conclude, Watcher
from skytui.model.requests import Caller


class Watchers:
    def __init__(self, bench: Workbench, conclude: Conclude) -> None:
        self._bench = bench
        self._conclude = conclude
        self.listings = Listings(bench)
        self.by_cluster: dict[str, Watcher] = {}

    def start(self, cluster_id: str) -> None:
        if cluster_id not in self.by_cluster:
            self.by_cluster[cluster_id] = Watcher(self._bench, self.listings, cluster_id, self._conclude)

    def offer_agent(self, caller: Caller) -> None:
        """An SSH agent's socket goes with its login. The next login's takes its place."""
        clusters = self._bench.clusters
        for cluster_id, watcher in self.by_cluster.items():
            stored = clusters.placements[cluster_id].caller
            if caller.agent_socket and stored.agent_socket and not os.path.exists(stored.agent_socket):
                clusters.place(cluster_id, caller=replace(stored, agent_socket=caller.agent_socket))
                watcher.try_now()

    async def stop(self, cluster_id: str) -> None:
        if watcher := self.by_cluster.pop(cluster_id, None):
            watcher.task.cancel()
            watcher.looked.set()
            await asyncio.wait([watcher.task])
