"""What a cluster's admission demands of our pods, and what it adds: a limit on their disk, and containers."""

import contextlib
import copy
import dataclasses
import math
from collections.abc import Awaitable, Callable

from core.provision.contract import Order
from core.provision.kubernetes import pod_status
from core.provision.kubernetes.accelerators import NVIDIA
from core.provision.kubernetes.manifest import Rules
from core.provision.kubernetes.nodes import DISK, GB, quantity
from core.provision.kubernetes.place import Place
from core.provision.kubernetes.pod_status import CONTAINER
from core.provision.kubernetes.sizing import Sizing
from core.remote.kube.api import Json, Refused

_USABLE_GB = 10  # This is the most that GKE Autopilot grants to every kind of pod.
_NEEDS_RESTRAINT = ('PodSecurity "restricted', "capabilit")  # The second for OpenShift and policy engines.
_NEEDS_LIMITS = (
    "must specify limits.",
    "must be less than or equal to cpu limit",
    "or equal to memory limit",
    "or equal to ephemeral-storage limit",
)
_NO_RUNTIME_CLASS = 'RuntimeClass "nvidia" not found'


async def runtime_class(place: Place, sizing: Sizing) -> str | None:
    """Where there is one, as on k3s, pods without it see no GPU."""
    if not sizing.kind or sizing.kind.resource != NVIDIA:
        return None
    try:
        await place.cluster_wide("/apis/node.k8s.io/v1/runtimeclasses/nvidia")
    except Refused as error:
        if error.status != 403:  # A user of one namespace may not look, so the pod's admission has to tell.
            return None
    return "nvidia"


async def within_the_rules(make: Callable[[Rules], Awaitable[Json]]) -> tuple[Json, Rules]:
    rules = Rules()
    while True:
        try:
            return await make(rules), rules
        except Refused as error:
            if not rules.restricted and any(words in error.message for words in _NEEDS_RESTRAINT):
                rules = dataclasses.replace(rules, restricted=True)
            elif not rules.limits and any(words in error.message for words in _NEEDS_LIMITS):
                rules = dataclasses.replace(rules, limits=True)
            elif not rules.no_runtime_class and _NO_RUNTIME_CLASS in error.message:
                rules = dataclasses.replace(rules, no_runtime_class=True)
            else:
                raise


async def with_usable_disk(place: Place, pod: Json) -> Json:
    """Autopilot limits a pod that asks for no disk to 1 GB, and evicts it when PyTorch is installed."""
    if DISK in pod_status.sizes(pod, "requests") | pod_status.sizes(pod, "limits"):
        return pod
    with contextlib.suppress(Refused):
        if _disk_limit_gb(await place.dry_run("pods", pod)) < _USABLE_GB:
            larger = copy.deepcopy(pod)
            for key in ("requests", "limits"):
                larger["spec"]["containers"][0]["resources"][key][DISK] = f"{_USABLE_GB}Gi"
            await place.dry_run("pods", larger)
            return larger
    return pod


def warnings(admitted: Json, order: Order) -> list[str]:
    found = []
    if not order.resources.disk_size and (limit := _disk_limit_gb(admitted)) <= _USABLE_GB:
        found.append(f"a pod here is evicted once it has written {limit:g} GB. Ask for more with `disk_size`.")
    if cause := why_it_outlives_us(admitted):
        found.append(cause)
    return found


def why_it_outlives_us(admitted: Json) -> str:
    others = [each["name"] for each in admitted["spec"]["containers"] if each["name"] != CONTAINER]
    if not others:
        return ""
    return (
        f"Kubernetes has added {', '.join(others)} to the pod, which therefore keeps its GPUs after an autodown "
        "(kubernetes.custom_metadata may turn that injection off)."
    )


def _disk_limit_gb(pod: Json) -> float:
    limit = pod_status.sizes(pod, "limits").get(DISK)
    return quantity(limit) / GB if limit else math.inf
