"""Works out the pods that could meet a task in one context: their size, their accelerator, and the room for them."""

import math
from collections import Counter
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from core.catalog.fit import matching_gpus, shortfall
from core.provision.kubernetes.accelerators import NVIDIA, Kind, kind_named
from core.provision.kubernetes.nodes import DISK, GB, Amounts, Node
from core.provision.kubernetes.place import Place
from core.provision.kubernetes.pod_config import PodConfig
from skytui.model.errors import NoCapacity, Scope
from skytui.model.offer import Shape
from skytui.model.resources import Accelerator, Resources

_CPUS_PER_GPU = 2
_GB_PER_CPU = 2
_GB_PER_GPU = 8
_FAIR_SHARE = 0.75  # A default takes no more of a node than its GPUs' share, less room for the node's own pods.


class Sizing(Struct, frozen=True):
    shape: Shape
    kind: Kind | None
    units: int  # Of the kind's resource.
    note: str = ""
    must_wait: bool = False
    disk_gb: int | None = None

    @property
    def name(self) -> str:
        """As SkyPilot writes it."""
        size = f"{self.shape.cpus:g}CPU--{round(self.shape.memory_gb, 2):g}GB"
        return f"{size}--{self.shape}" if self.kind else size

    @property
    def needs(self) -> Amounts:
        amounts = {"cpu": self.shape.cpus, "memory": self.shape.memory_gb * GB}
        amounts |= {DISK: self.disk_gb * GB} if self.disk_gb else {}
        return amounts | ({self.kind.resource: self.units} if self.kind else {})


def sizings(place: Place, nodes: Sequence[Node] | None, wanted: Resources, num_nodes: int) -> list[Sizing]:
    """One for each kind of accelerator that would do. Raises NoCapacity if none ever could. `nodes` may be unknown."""
    config, autoscaler = PodConfig(place), place.settings.autoscaler
    found, reasons = [], []
    for kind, having in _candidates(nodes or (), wanted.accelerator):
        usable = [node for node in having if config.admits(node, kind.resource if kind else None)]
        sizing = _sized(wanted, kind, config.requests, usable)
        if reason := _objection(sizing, having, usable, wanted, num_nodes):
            reasons.append(reason)
        else:
            found.append(_with_room(sizing, usable, num_nodes, scales=bool(autoscaler)))
    if found:
        return found
    if nodes is not None and not autoscaler:
        raise NoCapacity(reasons[0] if reasons else _lack(nodes, wanted), scope=Scope.REGION)
    sizing = _sized(wanted, _unseen_kind(place, nodes or (), wanted.accelerator), config.requests, ())
    return [replace(sizing, note="free capacity unknown" if nodes is None else "needs scale-up", must_wait=True)]


def _candidates(nodes: Sequence[Node], wanted: Accelerator | None) -> list[tuple[Kind | None, Sequence[Node]]]:
    if wanted is None:
        return [(None, nodes)] if nodes else []
    groups: dict[str, list[tuple[Kind, Node]]] = {}
    for node in nodes:
        if node.kind and _matches(node.kind, wanted):
            groups.setdefault(node.kind.name, []).append((node.kind, node))
    found: list[tuple[Kind | None, Sequence[Node]]] = []
    for _, group in sorted(groups.items(), key=lambda item: (item[1][0][0].memory_gb or 0, item[0])):
        selectors = tuple(dict.fromkeys(selector for kind, _ in group for selector in kind.selectors))
        found.append((replace(group[0][0], selectors=selectors), [node for _, node in group]))
    return found


def _matches(kind: Kind, wanted: Accelerator) -> bool:
    by_chips = bool(kind.alias) and (kind.alias, kind.units) == ((wanted.name or "").lower(), wanted.count)
    return by_chips or bool(matching_gpus([kind.gpu(0)], wanted))


def _unseen_kind(place: Place, nodes: Sequence[Node], wanted: Accelerator | None) -> Kind | None:
    if wanted is None:
        return None
    if (wanted.name or "").upper() == "GPU":
        return Kind("GPU", NVIDIA, ((),))
    present = [kind for kind, _ in _candidates(nodes, wanted) if kind and kind.hosts == 1]
    named = kind_named(wanted.name, math.ceil(wanted.count), place.settings.autoscaler) if wanted.name else None
    if kind := next(iter(present), named):
        return kind
    why = "is not a TPU slice of one host" if wanted.name else "needs a name, since no node is known to have such a GPU"
    raise NoCapacity(f"{wanted} {why}", scope=Scope.REGION)


def _sized(wanted: Resources, kind: Kind | None, configured: Amounts, nodes: Sequence[Node]) -> Sizing:
    count = math.ceil(wanted.accelerator.count) if wanted.accelerator else 0
    units = count * kind.units if kind else 0
    if kind and wanted.accelerator and kind.alias == (wanted.accelerator.name or "").lower() != "":
        kind, units = replace(kind, name=kind.alias), count

    def at_most_fair(amount: float, resource: str) -> float:
        parts = [(node, units / node.allocatable[kind.resource] if kind else 1) for node in nodes]
        shares = [node.allocatable.get(resource, 0) * part * _FAIR_SHARE for node, part in parts if part <= 1]
        return min(amount, max(shares, default=amount))

    cpus = configured.get("cpu") or at_most_fair(_CPUS_PER_GPU * units or 1, "cpu")
    cpus = max(0.001, round(wanted.cpus.value if wanted.cpus else cpus, 3))
    memory_gb = (
        configured.get("memory") or at_most_fair((_GB_PER_GPU * units or _GB_PER_CPU * cpus) * GB, "memory")
    ) / GB
    if wanted.memory:
        memory_gb = wanted.memory.value * (cpus if wanted.memory.per_cpu else 1)
    gpus = tuple(kind.gpu(index) for index in range(count)) if kind else ()
    shape = Shape(cpus=cpus, memory_gb=math.ceil(memory_gb * 1024) / 1024, gpus=gpus)
    return Sizing(shape, kind, units, disk_gb=wanted.disk_size)


def _objection(sizing: Sizing, having: Sequence[Node], usable: Sequence[Node], wanted: Resources, pods: int) -> str:
    if sizing.kind and sizing.kind.hosts > 1:
        return f"its {sizing.kind.name} spans {sizing.kind.hosts} hosts, and only slices of one host are supported"
    if not usable:
        taints = ", ".join(dict.fromkeys(taint["key"] for node in having for taint in node.taints))
        barred = f"taints ({taints}) or " if taints else ""
        return (
            f"{barred}the nodeSelector of kubernetes.pod_config keep the pod off all {len(having)} nodes that could do"
        )
    room = sum(_room(node.allocatable, sizing.needs) for node in usable)
    if room:
        return f"its nodes can hold {room} such pods, not {pods}" if room < pods else ""
    disk_gb = int(max(node.allocatable.get(DISK, 0) for node in usable) / GB)
    if disk_gb < (sizing.disk_gb or 0):
        return f"its nodes have at most {disk_gb} GB of disk for pods, and `disk_size` is {sizing.disk_gb}"
    largest = max(usable, key=lambda node: min(node.allocatable.get(name, 0) / n for name, n in sizing.needs.items()))
    reason = shortfall(_shape(largest), wanted) or f"it has too little for {sizing.name}"
    return reason.replace("it has", "its largest node has", 1)


def _with_room(sizing: Sizing, nodes: Sequence[Node], pods: int, *, scales: bool) -> Sizing:
    room = sum(_room({name: node.free(name) for name in sizing.needs}, sizing.needs) for node in nodes)
    notes = ["needs scale-up" if scales else "full now"] if room < pods else []
    if any(node.used is None for node in nodes):
        notes.append("free capacity unknown")
    elif kind := sizing.kind:
        free, total = (sum(node.free(kind.resource) for node in nodes), sum(_total(node) for node in nodes))
        notes.append(f"{free // kind.units:g} of {total} free")
    return replace(sizing, note=", ".join(notes), must_wait=room < pods)


def _room(amounts: Amounts, needs: Amounts) -> int:
    return min(int(amounts.get(name, 0) / need + 1e-9) for name, need in needs.items() if need)


def _total(node: Node) -> int:
    return int(node.allocatable[node.kind.resource]) // node.kind.units if node.kind else 0


def _shape(node: Node) -> Shape:
    gpus = tuple(map(node.kind.gpu, range(_total(node)))) if node.kind else ()
    return Shape(cpus=node.allocatable.get("cpu", 0), memory_gb=node.allocatable.get("memory", 0) / GB, gpus=gpus)


def _lack(nodes: Sequence[Node], wanted: Resources) -> str:
    totals: Counter[str] = Counter()
    for node in nodes:
        totals.update({node.kind.name: _total(node)} if node.kind else {})
    has = ", ".join(f"{name}:{total}" for name, total in sorted(totals.items()))
    if not has:
        lack = f"it has no {f'GPU, and the task asks for {wanted.accelerator}' if nodes else 'nodes'}"
    else:
        lack = f"it has {has}, not {wanted.accelerator}"
    return lack + (" (if it adds nodes on demand, set kubernetes.autoscaler)" if not has else "")
