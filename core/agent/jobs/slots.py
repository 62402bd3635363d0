"""Decides which waiting jobs start, and on which nodes and GPUs."""

from __future__ import annotations

import math
from collections import Counter
from typing import Callable, Iterable, Iterator, Sequence

from ..protocol import Demand, JobRecord, Peer, Share

_SLACK = 1e-6


class Slots:
    def __init__(self, nodes: Sequence[Peer], taken: dict[str, list[int]] | None = None) -> None:
        """`taken` has, by machine, the GPUs that other people are using."""
        self._nodes = nodes
        self._taken = {(machine, index) for machine, indexes in (taken or {}).items() for index in indexes}
        self.blocked_by_others: set[int] = set()  # The jobs that `schedule` found waiting only for those GPUs.
        self._cpus = [0.0] * len(nodes)
        self._small_jobs: Counter[int] = Counter()
        self._gpus: dict[tuple[str, int], float] = {}  # The key is a machine, since `local` nodes share one.

    def occupy(self, demand: Demand, allotment: list[Share]) -> None:
        for share in allotment:
            self._cpus[share["node"]] += demand["cpus"]
            self._small_jobs[share["node"]] += not _kinds(demand) & {"CPUs", "GPUs"}
            self.occupy_gpus(self._nodes[share["node"]]["machine"], share["gpus"], demand["gpus"])

    def occupy_gpus(self, machine: str, indexes: Iterable[int], count: float) -> None:
        for index in indexes:
            self._gpus[machine, index] = self._gpus.get((machine, index), 0) + min(1, count)

    def schedule(
        self, jobs: Iterable[JobRecord], obstacle: Callable[[JobRecord, list[Share]], str] = lambda job, allotment: ""
    ) -> Iterator[tuple[int, list[Share] | None, str]]:
        """Yield each waiting job's id, with its allotment or else what it waits for.

        First come, first served, but a job may pass those that wait for something that it does not need.
        `obstacle` is asked about each job that could start, and may say what else it has to wait for.
        """
        jobs = list(jobs)
        for job in jobs:
            if job["status"] != "PENDING":
                self.occupy(job["demand"], job["allotment"])
        self._taken -= set(self._gpus)  # What runs on those may be our own jobs, unrecognised.
        contested: set[str] = set()
        setting_up = next((job["id"] for job in jobs if job["status"] == "SETTING_UP"), None)
        for job in (job for job in jobs if job["status"] == "PENDING"):
            demand = job["demand"]
            if setting_up:
                yield job["id"], None, f"waiting for the setup of job {setting_up}"
                continue
            is_next = not contested & _kinds(demand)
            allotment = self._find(demand, self._taken) if is_next else None
            reason = obstacle(job, allotment) if allotment else ""
            if reason:
                contested |= _kinds(demand) & {"CPUs", "GPUs"}
                yield job["id"], None, reason
            elif allotment:
                self.occupy(demand, allotment)
                setting_up = job["id"] if job["has_setup"] else None
                yield job["id"], allotment, ""
            else:
                contested |= _kinds(demand)
                others = self._others_in_the_way(demand) if is_next else ""
                if others:
                    self.blocked_by_others.add(job["id"])
                yield job["id"], None, others or "waiting for " + " and ".join(sorted(_kinds(demand)))

    def _others_in_the_way(self, demand: Demand) -> str:
        if not (self._taken and self._find(demand, set())):
            return ""
        places = []
        for candidate in demand["eligible"]:
            machine = self._nodes[candidate["node"]]["machine"]
            if indexes := ",".join(str(gpu) for gpu in candidate["gpus"] if (machine, gpu) in self._taken):
                places.append(f"GPU {indexes}" + (f" of node {candidate['node']}" if len(self._nodes) > 1 else ""))
        return "waiting for GPUs: someone else is using " + ", ".join(places)

    def _find(self, demand: Demand, barred: set[tuple[str, int]]) -> list[Share] | None:
        shares: list[Share] = []
        taken = set(barred)
        for candidate in demand["eligible"]:
            machine = self._nodes[candidate["node"]]["machine"]
            used = {gpu: self._gpus.get((machine, gpu), 0) for gpu in candidate["gpus"] if (machine, gpu) not in taken}
            # The fullest come first, so that fractions share a GPU and leave others whole.
            free = [gpu for gpu in sorted(used, key=lambda gpu: -used[gpu]) if _fits(used[gpu], min(1, demand["gpus"]))]
            gpus = sorted(free[: math.ceil(demand["gpus"])])
            if len(gpus) >= demand["gpus"] and self._has_cpus(candidate["node"], demand):
                shares.append({"node": candidate["node"], "gpus": gpus})
                taken.update((machine, gpu) for gpu in gpus if demand["gpus"] >= 1)
                if len(shares) == demand["nodes"]:
                    return shares
        return None

    def _has_cpus(self, node: int, demand: Demand) -> bool:
        cpus = self._nodes[node]["cpus"]
        if demand["cpus"] or demand["gpus"]:
            return _fits(self._cpus[node], demand["cpus"], cpus)
        # Jobs that name no size, like a quick `nvidia-smi`, run beside one that has taken the whole node.
        return bool(self._small_jobs[node] < max(4, 2 * cpus))


def _fits(used: float, wanted: float, capacity: float = 1) -> bool:
    return used + wanted <= capacity + _SLACK


def _kinds(demand: Demand) -> set[str]:
    return {kind for kind, count in (("CPUs", demand["cpus"]), ("GPUs", demand["gpus"])) if count} or {"a free slot"}
