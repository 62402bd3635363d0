"""What has become of the pods in one namespace, from one listing."""

import contextlib
from collections.abc import Sequence

from msgspec.structs import replace

from core.provision.base import rented, tags
from core.provision.contract import Machine, MachineState, MachineStatus
from core.provision.kubernetes import pod_status, services
from core.provision.kubernetes.place import Place
from core.remote.kube.api import Json
from skytui.model.errors import ProviderError

_OURS = {"labelSelector": tags.MADE_FOR}
_REMOVALS = {"Preempted": "preempted", "Evicted": "evicted", "TaintManagerEviction": "evicted"}


async def sight(place: Place, machines: Sequence[Machine]) -> list[MachineStatus]:
    """The listing decides, since a watch may lag. The watch remembers how a pod that has vanished ended."""
    pods = {pod["metadata"]["name"]: pod for pod in await place.all("pods", _OURS)}
    fronts: dict[str, Json] = {}
    with contextlib.suppress(ProviderError):
        place.pods.now()
        if any(machine.endpoints for machine in machines):
            fronts = {each["metadata"]["name"]: each for each in await place.all("services", _OURS)}
    return [
        _present(machine, pods[machine.id], fronts) if machine.id in pods else await _absent(place, machine)
        for machine in machines
    ]


def _present(machine: Machine, pod: Json, fronts: dict[str, Json]) -> MachineStatus:
    if pod_status.has_ended(pod):
        return _ended(machine, pod)
    if pod["metadata"].get("deletionTimestamp"):
        return MachineStatus(machine=machine, state=MachineState.UNKNOWN, reason=pod_status.why_ended(pod))
    if "running" not in pod_status.state(pod):
        return MachineStatus(machine=machine, state=MachineState.UNKNOWN, reason="its pod is not running")
    if machine.endpoints and (service := fronts.get(pod["metadata"]["labels"][tags.MADE_FOR])):
        machine = replace(machine, endpoints=services.endpoints(service, pod))
    return MachineStatus(machine=machine, state=MachineState.RUNNING)


def _ended(machine: Machine, pod: Json) -> MachineStatus:
    by_itself = pod_status.ended_itself(pod)
    return MachineStatus(
        machine=machine,
        state=MachineState.GONE,
        reason="" if by_itself else pod_status.why_ended(pod).removesuffix("."),
        since=pod_status.seconds(pod_status.state(pod).get("terminated", {}).get("finishedAt")),
        by_itself=by_itself,
        preempted=pod_status.was_preempted(pod),
    )


async def _absent(place: Place, machine: Machine) -> MachineStatus:
    if not machine.provider_id:
        return rented.unlisted(place.context, machine)
    if last := place.pods.last_seen(machine.provider_id):
        return _ended(machine, last | {"metadata": last["metadata"] | {"deletionTimestamp": "past"}})
    reason, preempted = "", False
    with contextlib.suppress(ProviderError):
        for event in await place.all("events", {"fieldSelector": f"involvedObject.uid={machine.provider_id}"}):
            if event.get("reason") in _REMOVALS:
                reason = f"{_REMOVALS[event['reason']]}: {event.get('message', '')}".rstrip(": .")
                preempted = event["reason"] != "Evicted"
    guess = "its pod was deleted outside skytui"
    gone = MachineState.GONE
    return MachineStatus(machine=machine, state=gone, reason=reason or guess, doubtful=not reason, preempted=preempted)
