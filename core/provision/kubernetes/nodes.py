"""A context's nodes, and what is free on each, as far as the user may see."""

import asyncio
import functools
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from core.provision.base import threads
from core.provision.kubernetes.accelerators import Kind, kind_on
from core.provision.kubernetes.mirror import Mirror, changes_of, mirror_of
from core.provision.kubernetes.place import Place
from core.remote.kube.api import Json, Refused
from core.remote.kube.session import import_sdk
from skytui.model.errors import BadCredentials, Scope
from skytui.model.infra import GpuStock, Host

T = TypeVar("T")
GB = 2**30
DISK = "ephemeral-storage"
Amounts = Mapping[str, float]
_REDRAW_GAP = 0.5
_RETRY_GAP = 30  # For the listing of pods, whose failure only leaves the free GPUs unknown.


class Node(Struct, frozen=True):
    name: str
    labels: dict[str, str]
    taints: list[Json]
    allocatable: dict[str, float]
    kind: Kind | None
    trouble: str  # Why it takes no new pods just now.
    used: Amounts | None = None

    def free(self, resource: str) -> float:
        return 0 if self.trouble else max(0, self.allocatable.get(resource, 0) - (self.used or {}).get(resource, 0))


class Stock:
    def __init__(self, place: Place) -> None:
        self._place = place
        self._nodes = mirror_of(place.api, "/api/v1/nodes", {}, _read_node)
        holding = {"fieldSelector": "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"}
        self._pods = mirror_of(place.api, "/api/v1/pods", holding, _read_usage)

    async def nodes(self, patience: float | None = None) -> list[Node] | None:
        """None if the user may not list them. Raises TimeoutError if they have not come within `patience`."""
        await threads.reading(import_sdk)
        nodes, pods = await asyncio.gather(
            _unless_forbidden(self._nodes, patience), _unless_forbidden(self._pods, patience), return_exceptions=True
        )
        if isinstance(nodes, BaseException):
            raise nodes
        if nodes is None or pods is None or isinstance(pods, BaseException):
            return nodes
        used: dict[str, Counter[str]] = defaultdict(Counter)
        for name, requests in pods:
            used[name].update(requests)
        return [replace(node, used=used[node.name]) for node in nodes]

    async def hosts(self) -> AsyncIterator[Sequence[Host]]:
        shown = None
        with changes_of(self._nodes, self._pods) as changes:
            while True:
                nodes = await self.nodes()
                if nodes is None:
                    raise BadCredentials(
                        "You may not list its nodes, so its free GPUs are unknown. Launches work all the same.",
                        fix="To see them, ask for the right to list and watch nodes and pods.",
                        scope=Scope.REGION,
                    )
                if (hosts := sorted(map(_host, nodes), key=lambda host: host.name)) != shown:
                    yield (shown := hosts)
                await asyncio.sleep(_REDRAW_GAP)
                await changes.wait(_RETRY_GAP)


async def _unless_forbidden(mirror: Mirror[T], patience: float | None) -> list[T] | None:
    try:
        items = await mirror.listed(patience)
    except Refused:
        return None
    if items is None:
        raise TimeoutError
    return list(items.values())


@functools.lru_cache(1024)
def quantity(text: str | float) -> float:
    from kubernetes.utils.quantity import parse_quantity

    return float(parse_quantity(text))


def _read_node(body: Json) -> Node:
    labels, spec, status = body["metadata"].get("labels", {}), body.get("spec", {}), body.get("status", {})
    allocatable = {name: quantity(amount) for name, amount in status.get("allocatable", {}).items()}
    ready = any(each["type"] == "Ready" and each["status"] == "True" for each in status.get("conditions", ()))
    trouble = "not ready" if not ready else "cordoned" if spec.get("unschedulable") else ""
    taints = [taint for taint in spec.get("taints", ()) if taint["effect"] != "PreferNoSchedule"]
    if passing := [taint for taint in taints if taint["key"].startswith("node.kubernetes.io/")]:
        trouble = trouble or passing[0]["key"].partition("/")[2].replace("-", " ")
    lasting = [taint for taint in taints if taint not in passing]
    return Node(body["metadata"]["name"], labels, lasting, allocatable, kind_on(labels, allocatable), trouble)


def _read_usage(body: Json) -> tuple[str, Amounts]:
    spec = body["spec"]
    sidecars = [each for each in spec.get("initContainers", ()) if each.get("restartPolicy") == "Always"]
    total = _requests([*spec["containers"], *sidecars])
    for container in spec.get("initContainers", ()):
        total |= _requests([container])
    return spec.get("nodeName", ""), dict(total)


def _requests(containers: Iterable[Json]) -> Counter[str]:
    total: Counter[str] = Counter()
    for container in containers:
        requests = container.get("resources", {}).get("requests", {})
        total.update({name: quantity(amount) for name, amount in requests.items()})
    return total


def _host(node: Node) -> Host:
    gpus: tuple[GpuStock, ...] = ()
    if kind := node.kind:
        free = None if node.used is None and not node.trouble else int(node.free(kind.resource)) // kind.units
        gpus = (GpuStock(name=kind.name, total=int(node.allocatable[kind.resource]) // kind.units, free=free),)
    taints = [taint["key"] for taint in node.taints if not kind or taint["key"] != kind.resource]
    return Host(
        name=node.name,
        ready=not node.trouble,
        note=node.trouble or (f"tainted {', '.join(taints)}" if taints else ""),
        cpus=node.allocatable.get("cpu"),
        memory_gb=round(node.allocatable.get("memory", 0) / GB, 1),
        gpus=gpus,
    )
