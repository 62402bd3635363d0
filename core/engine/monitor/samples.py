"""Keeps the last hour of a cluster's samples, and sums them up for the table."""

from collections import deque
from collections.abc import Iterable
from itertools import islice, zip_longest

from msgspec.structs import replace

from skytui.model.metrics import Load, Sample

_HOUR = 3600
_SPARKLINE = 12


class Samples:
    def __init__(self, nodes: int) -> None:
        self._by_node: list[deque[Sample]] = [deque() for _ in range(nodes)]

    def add(self, rank: int, samples: Iterable[Sample], skew: float) -> None:
        kept = self._by_node[rank]
        for sample in samples:
            idle_since = sample.gpus_idle_since and sample.gpus_idle_since - skew
            if not kept or sample.time - skew > kept[-1].time + 0.5:  # A new link sends the whole hour again.
                kept.append(replace(sample, time=sample.time - skew, gpus_idle_since=idle_since))
        while kept and kept[0].time < kept[-1].time - _HOUR:
            kept.popleft()

    def since(self, time: float) -> list[list[Sample]]:
        return [[sample for sample in kept if sample.time > time] for kept in self._by_node]

    def load(self) -> Load | None:
        latest = [kept[-1] for kept in self._by_node if kept]
        if not latest:
            return None
        newest_first = zip_longest(*(islice(reversed(kept), _SPARKLINE) for kept in self._by_node))
        moments = [[sample for sample in moment if sample] for moment in newest_first][::-1]
        with_gpus = [sample for sample in latest if sample.gpus or sample.gpu_error]
        idle = [sample.gpus_idle_since for sample in with_gpus]
        gpu = tuple(_mean(gpu.utilisation for sample in moment for gpu in sample.gpus) for moment in moments)
        return Load(
            sampled_at=min(sample.time for sample in latest),
            cpu=tuple(_mean(sample.cpu for sample in moment) for moment in moments),
            gpu=gpu if with_gpus else (),
            gpus_idle_since=max(filter(None, idle)) if idle and all(idle) else None,
        )


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return round(sum(known) / len(known), 1) if known else None
