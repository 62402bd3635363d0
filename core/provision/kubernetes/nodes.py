"""Lists a context's nodes with their free capacity, and maps their GPU and TPU labels to our names."""

import asyncio
import functools
import math
import re
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from core.agent.metrics.gpus import price_list_name
from core.catalog.cards import card_of
from core.provision.base import threads
from core.provision.kubernetes.api import KubeClient, WatchCache, changes_of, watch_cache
from core.remote.kube.api import Json, Refused
from core.remote.kube.session import import_sdk
from skytui.model.cloud_settings.kubernetes import Autoscaler
from skytui.model.errors import BadCredentials, Scope
from skytui.model.infra import GpuStock, Host
from skytui.model.offer import Gpu

NVIDIA, AMD, TPU = "nvidia.com/gpu", "amd.com/gpu", "google.com/tpu"
ACCELERATOR_RESOURCES = (NVIDIA, AMD, TPU)

_SKYPILOT = "skypilot.co/accelerator"
_GKE = "cloud.google.com/gke-accelerator"
_KARPENTER = "karpenter.k8s.aws/instance-gpu-name"
_AUTO_MODE = "eks.amazonaws.com/instance-gpu-name"  # EKS Auto Mode is Karpenter with labels of its own.
_GFD = "nvidia.com/gpu.product"
_COREWEAVE = "gpu.nvidia.com/class"
_NEBIUS = "nebius.com/gpu-name"
_SCHEMES = (_SKYPILOT, _GKE, _KARPENTER, _AUTO_MODE, _GFD, _COREWEAVE, _NEBIUS, "amd.com/gpu.product-name")
_SCALED_BY = {"gke": [_GKE], "karpenter": [_KARPENTER, _AUTO_MODE], "coreweave": [_COREWEAVE], "nebius": [_NEBIUS]}
_KARPENTER_MIB = {
    _KARPENTER: "karpenter.k8s.aws/instance-gpu-memory",
    _AUTO_MODE: "eks.amazonaws.com/instance-gpu-memory",
}
_TPU_KIND = "cloud.google.com/gke-tpu-accelerator"
_TPU_TOPOLOGY = "cloud.google.com/gke-tpu-topology"

# This maps a label's value to the catalog's name, and to how many of the units in that name each chip has.
_TPUS = {
    "tpu-v4-podslice": ("tpu-v4", 2),
    "tpu-v5-lite-podslice": ("tpu-v5litepod", 1),
    "tpu-v5p-slice": ("tpu-v5p", 2),
    "tpu-v6e-slice": ("tpu-v6e", 1),
}
# These select nodes that we cannot see. A value stands for the name that `_gpu_name` makes of it.
_KNOWN_VALUES = {
    _GKE: "nvidia-tesla-t4 nvidia-tesla-p4 nvidia-tesla-p100 nvidia-tesla-v100 nvidia-tesla-a100 nvidia-a100-80gb"
    " nvidia-l4 nvidia-h100-80gb nvidia-h100-mega-80gb nvidia-h200-141gb nvidia-b200 nvidia-gb200 nvidia-rtx-pro-6000",
    _GFD: "Tesla-T4 Tesla-V100-SXM2-16GB Tesla-V100-PCIE-16GB Tesla-V100-SXM2-32GB Tesla-V100-PCIE-32GB NVIDIA-A10"
    " NVIDIA-A10G NVIDIA-A30 NVIDIA-A40 NVIDIA-A100-SXM4-40GB NVIDIA-A100-PCIE-40GB NVIDIA-A100-SXM4-80GB"
    " NVIDIA-A100-80GB-PCIe NVIDIA-L4 NVIDIA-L40 NVIDIA-L40S NVIDIA-H100-80GB-HBM3 NVIDIA-H100-PCIe NVIDIA-H100-NVL"
    " NVIDIA-H200 NVIDIA-H200-NVL NVIDIA-GH200-480GB NVIDIA-B200 NVIDIA-GB200 NVIDIA-RTX-A4000 NVIDIA-RTX-A5000"
    " NVIDIA-RTX-A6000 NVIDIA-RTX-6000-Ada-Generation NVIDIA-GeForce-RTX-3090 NVIDIA-GeForce-RTX-4090"
    " NVIDIA-GeForce-RTX-5090 NVIDIA-RTX-PRO-6000-Blackwell-Server-Edition",
    _COREWEAVE: "A40 L40 L40S A100_PCIE_40GB A100_NVLINK A100_PCIE_80GB A100_NVLINK_80GB H100_PCIE H100_NVLINK_80GB"
    " H200 B200 RTX_A4000 RTX_A5000 RTX_A6000",
}
_KARPENTER_SIZES = {"A100": "40960", "A100-80GB": "81920", "V100": "16384", "V100-32GB": "32768"}
_KARPENTER_VALUES = {"A100-80GB": "a100", "V100-32GB": "v100", "RTXPRO6000": "rtx-pro-server-6000"}  # EC2 uses these.

Selector = tuple[tuple[str, str], ...]  # A node must have all of these labels.

T = TypeVar("T")
GB = 2**30
DISK = "ephemeral-storage"
Amounts = Mapping[str, float]
_REDRAW_INTERVAL = 0.5
_RETRY_INTERVAL = 30  # A failed listing of pods only leaves the free GPUs unknown, so it is retried slowly.


class AcceleratorKind(Struct, frozen=True):
    """Describes a kind of accelerator, and how to select the nodes that have it."""

    name: str
    resource: str
    selectors: tuple[Selector, ...]  # A node must match any one of them.
    memory_gb: float | None = None
    units: int = 1  # A task's one accelerator takes this many of the resource. A TPU slice counts as one accelerator.
    alias: str = ""  # This is SkyPilot's name for a TPU's single chips.
    hosts: int = 1  # A TPU slice spans this many hosts.

    def gpu(self, index: int) -> Gpu:
        vendor = "google" if self.resource == TPU else self.resource.partition(".")[0]
        return Gpu(index=index, name=self.name, memory_gb=self.memory_gb, vendor=vendor)


def kind_on(labels: Mapping[str, str], allocatable: Mapping[str, float]) -> AcceleratorKind | None:
    resource = next((resource for resource in ACCELERATOR_RESOURCES if allocatable.get(resource)), None)
    if resource is None:
        return None
    if resource == TPU:
        return _tpu(labels.get(_TPU_KIND, ""), labels.get(_TPU_TOPOLOGY, ""), int(allocatable[TPU]))
    scheme = next((scheme for scheme in _SCHEMES if labels.get(scheme)), None)
    if scheme is None:
        return AcceleratorKind("GPU", resource, ((),))
    name = _gpu_name(labels[scheme])
    selector: Selector = ((scheme, labels[scheme]),)
    if scheme in _KARPENTER_MIB and name in _KARPENTER_SIZES and (size := labels.get(_KARPENTER_MIB[scheme])):
        name = next((each for each, mib in _KARPENTER_SIZES.items() if mib == size and name in each), name)
        selector += ((_KARPENTER_MIB[scheme], size),)
    mib = labels.get("nvidia.com/gpu.memory", "")
    memory_gb = round(int(mib) / 1024, 1) if mib.isdecimal() else card_of("", name, 1, "").memory_gb
    return AcceleratorKind(name, resource, (selector,), memory_gb)


def kind_named(wanted: str, count: int, autoscaler: Autoscaler | None) -> AcceleratorKind | None:
    """Return the kind for nodes that do not exist yet, or that we may not list."""
    if wanted.lower().startswith("tpu-"):
        return _tpu_named(wanted.lower(), count)
    name, size = _gpu_name(wanted), _KARPENTER_SIZES.get(wanted.upper())
    selectors: list[Selector] = [((_SKYPILOT, wanted.lower()),), ((_NEBIUS, wanted.upper()),)]
    for scheme, memory in _KARPENTER_MIB.items():
        named = (scheme, _KARPENTER_VALUES.get(wanted.upper(), wanted.lower()))
        selectors.append((named, (memory, size)) if size else (named,))
    for scheme, values in _KNOWN_VALUES.items():
        known = [value for value in values.split() if _gpu_name(value).upper() == wanted.upper()]
        guess = f"nvidia-{wanted.lower()}" if scheme == _GKE else wanted.upper()
        selectors += [((scheme, value),) for value in known or ([] if scheme == _GFD else [guess])]
    if scaled_by := _SCALED_BY.get(autoscaler or ""):
        selectors = [selector for selector in selectors if selector[0][0] in scaled_by]
    card = card_of("", name if name.upper() == wanted.upper() else wanted, 1, "")
    return AcceleratorKind(card.name, AMD if card.vendor == "amd" else NVIDIA, tuple(selectors), card.memory_gb)


def _gpu_name(value: str) -> str:
    value, _, partition = value.upper().replace("PRO-SERVER", "PRO").removesuffix("-SHARED").partition("-MIG-")
    if amd := re.search(r"MI\d{2,3}[A-Z]?", value):
        return amd[0]
    name = price_list_name(re.sub("[-_]", " ", value).replace("TESLA", "").replace("GEFORCE", "").replace("ADA", "Ada"))
    name += "-MEGA" if "-MEGA" in value else ""
    return f"{name}-MIG-{partition.lower()}" if partition else name


def _tpu(label: str, topology: str, chips_here: int) -> AcceleratorKind:
    family, cores = _TPUS.get(label, (label or "tpu", 1))
    chips = math.prod(map(int, topology.split("x"))) if re.fullmatch(r"\d+(x\d+)+", topology) else chips_here
    selector = tuple((key, value) for key, value in ((_TPU_KIND, label), (_TPU_TOPOLOGY, topology)) if value)
    return AcceleratorKind(
        f"{family}-{chips * cores}", TPU, (selector,), None, chips_here, label, max(1, chips // chips_here)
    )


def _tpu_named(wanted: str, count: int) -> AcceleratorKind | None:
    for label, (_, cores) in _TPUS.items():
        for topology, chips in {"2x2x1": 4}.items() if cores == 2 else {"1x1": 1, "2x2": 4, "2x4": 8}.items():
            kind = _tpu(label, topology, chips)
            if wanted == kind.name or (wanted, count) == (label, chips):
                return kind
    return None


class Node(Struct, frozen=True):
    name: str
    labels: dict[str, str]
    taints: list[Json]
    allocatable: dict[str, float]
    kind: AcceleratorKind | None
    problem: str  # This says why the node takes no new pods just now.
    used: Amounts | None = None

    def free(self, resource: str) -> float:
        return 0 if self.problem else max(0, self.allocatable.get(resource, 0) - (self.used or {}).get(resource, 0))


class NodeInventory:
    def __init__(self, client: KubeClient) -> None:
        self._client = client
        self._nodes = watch_cache(client.api, "/api/v1/nodes", {}, _read_node)
        holding = {"fieldSelector": "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"}
        self._pods = watch_cache(client.api, "/api/v1/pods", holding, _read_usage)

    async def nodes(self, timeout: float | None = None) -> list[Node] | None:
        """Return the nodes, or None if the user may not list them. Raise TimeoutError after `timeout` seconds."""
        await threads.reading(import_sdk)
        nodes, pods = await asyncio.gather(
            _unless_forbidden(self._nodes, timeout), _unless_forbidden(self._pods, timeout), return_exceptions=True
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
                await asyncio.sleep(_REDRAW_INTERVAL)
                await changes.wait(_RETRY_INTERVAL)


async def _unless_forbidden(cache: WatchCache[T], timeout: float | None) -> list[T] | None:
    try:
        items = await cache.listed(timeout)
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
    problem = "not ready" if not ready else "cordoned" if spec.get("unschedulable") else ""
    taints = [taint for taint in spec.get("taints", ()) if taint["effect"] != "PreferNoSchedule"]
    if temporary := [taint for taint in taints if taint["key"].startswith("node.kubernetes.io/")]:
        problem = problem or temporary[0]["key"].partition("/")[2].replace("-", " ")
    lasting = [taint for taint in taints if taint not in temporary]
    return Node(body["metadata"]["name"], labels, lasting, allocatable, kind_on(labels, allocatable), problem)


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
        free = None if node.used is None and not node.problem else int(node.free(kind.resource)) // kind.units
        gpus = (GpuStock(name=kind.name, total=int(node.allocatable[kind.resource]) // kind.units, free=free),)
    taints = [taint["key"] for taint in node.taints if not kind or taint["key"] != kind.resource]
    return Host(
        name=node.name,
        ready=not node.problem,
        note=node.problem or (f"tainted {', '.join(taints)}" if taints else ""),
        cpus=node.allocatable.get("cpu"),
        memory_gb=round(node.allocatable.get("memory", 0) / GB, 1),
        gpus=gpus,
    )
