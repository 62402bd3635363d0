"""Records what a cluster's nodes report of themselves: their load, their GPUs and the idle timer's countdown."""

import time
from typing import Any

import msgspec
from msgspec.structs import replace

from core.agent.metrics.gpus import Reading, describe
from core.agent.metrics.shared_gpus import IN_USE_BYTES
from core.engine.monitor.samples import Samples
from core.engine.state.clusters import Clusters
from skytui.model.cluster import Timer
from skytui.model.metrics import Sample
from skytui.model.offer import Gpu

_AWAKE_PRECISION = 10


class Readings:
    """`skew` is how far the node's clock is ahead of ours."""

    def __init__(self, clusters: Clusters, cluster_id: str) -> None:
        self._clusters = clusters
        self._id = cluster_id
        self.samples = Samples(len(clusters.placements[cluster_id].machines))

    def take_samples(self, rank: int, reported: list[dict[str, Any]], skew: float) -> None:
        samples = msgspec.convert(reported, list[Sample])
        self.samples.add(rank, samples, skew)
        # One from before a restart may show GPUs that have stopped working since.
        if reported[-1]["time"] - skew >= self._clusters.live[self._id].status_at:
            self._learn_gpus(rank, samples[-1])
        if rank == 0:
            self._note_awake()
        if rank == 0 or not self._clusters.live[self._id].load:
            self._clusters.show(self._id, load=self.samples.load())

    def take_countdown(self, countdown: dict[str, Any] | None, skew: float) -> None:
        timer = None
        if countdown:
            fires_at = countdown["kept_until" if countdown["held_by"] == "results" else "fires_at"]
            timer = Timer(fires_at=fires_at and fires_at - skew, held_by=countdown["held_by"])
        self._clusters.show(self._id, timer=timer)
        self._note_awake()

    def note_contact(self, rank: int, *, answers: bool) -> None:
        if cluster := self._clusters.live.get(self._id):
            silent = {*cluster.silent_nodes, rank} - ({rank} if answers else set())
            self._clusters.show(self._id, silent_nodes=tuple(sorted(silent)))

    def _note_awake(self) -> None:
        """Stored now and then, so that the next engine can tell a machine that was lost from one that ended itself."""
        clusters = self._clusters
        cluster = clusters.live[self._id]
        if cluster.autostop and cluster.timer:
            idle = cluster.autostop.idle_minutes * 60
            until = cluster.timer.fires_at or time.time() + idle
            placement, counting = clusters.placements[self._id], not cluster.timer.held_by
            precision = _AWAKE_PRECISION if counting else max(_AWAKE_PRECISION, idle / 10)
            if counting != placement.counting_down or abs(until - placement.awake_until) > precision:
                clusters.place(self._id, awake_until=until, counting_down=counting)

    def _learn_gpus(self, rank: int, sample: Sample) -> None:
        """Add those that were missing at the launch, because nvidia-smi did not show them or someone was using them."""
        cluster = self._clusters.live[self._id]
        node = cluster.nodes[rank]
        if not (node.shape and cluster.offer and len(sample.gpus) > len(node.shape.gpus)):
            return
        known, shared = {gpu.index for gpu in node.shape.gpus}, cluster.offer.cloud == "ssh"
        usable = [
            gpu
            for gpu in sample.gpus
            if gpu.index not in node.shape.hidden_gpus
            and (gpu.index in known or not shared or (gpu.memory_used or 0) < IN_USE_BYTES)
        ]
        found = describe(Reading(msgspec.to_builtins(usable)))
        if len(found) > len(known):
            shape = replace(node.shape, gpus=msgspec.convert(found, tuple[Gpu, ...]))
            nodes = tuple(replace(node, shape=shape) if other is node else other for other in cluster.nodes)
            self._clusters.update(self._id, nodes=nodes, offer=replace(cluster.offer, shape=nodes[0].shape))
