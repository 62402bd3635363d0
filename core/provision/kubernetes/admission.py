"""What a cluster's admission adds to our pods: a limit on their disk, and containers of its own."""

import contextlib
import copy
import math

from core.provision.contract import Order
from core.provision.kubernetes import pod_status
from core.provision.kubernetes.nodes import DISK, GB, quantity
from core.provision.kubernetes.place import Place
from core.provision.kubernetes.pod_status import CONTAINER
from core.remote.kube.api import Json, Refused

_USABLE_GB = 10  # This is the most that GKE Autopilot grants to every kind of pod.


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
