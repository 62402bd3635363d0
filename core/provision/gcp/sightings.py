"""The state of machines and, from the operations of their zone, why those that have stopped did."""

import contextlib
import time
from collections.abc import Sequence

from msgspec.structs import replace

from core.provision.base import rented
from core.provision.base.errors import Denied
from core.provision.contract import Machine, MachineState, MachineStatus, ProviderContext
from core.provision.gcp import instances, self_ending
from core.provision.gcp.errors import Json
from core.remote.concurrency import each

_BY_ITSELF = "compute.instances.guestTerminate"
_FIRED = "timer"
# GPU machines cannot be migrated, so maintenance takes them back as a preemption does.
_PREEMPTIONS = ("compute.instances.preempted", "compute.instances.terminateOnHostMaintenance")
_REASONS = {
    _BY_ITSELF: "powered off from inside",
    _FIRED: "powered off from inside",
    "": "stopped, and GCP no longer says why",
    "compute.instances.preempted": "preempted",
    "compute.instances.hostError": "stopped by a failure of its host",
    "compute.instances.terminateOnHostMaintenance": "stopped for maintenance of its host",
    "stop": "stopped outside skytui",  # The engine has its own reason for a stop that it made.
    "suspend": "suspended",
}
_causes: dict[tuple[str, float | None], str] = {}  # By instance and time of its stop: each stop is asked about once.


async def look(context: ProviderContext, machines: Sequence[Machine]) -> list[MachineStatus]:
    found = await instances.find(context, machines)
    return await each(_machine_status(context, *pair) for pair in zip(machines, found, strict=True))


async def _machine_status(context: ProviderContext, machine: Machine, instance: Json | None) -> MachineStatus:
    if instance is None:
        return await _missing(context, machine)
    machine, status = instances.located(machine, instance), instance["status"]
    if status == "RUNNING" and not instances.address_of(machine, instance):  # Its last one may be a stranger's by now.
        return MachineStatus(machine=machine, state=MachineState.UNKNOWN, reason="it has no address")
    if status == "RUNNING":
        return MachineStatus(
            machine=machine, state=MachineState.RUNNING, started_at=instances.moment(instance, "lastStartTimestamp")
        )
    if status in instances.STOPPING:
        return MachineStatus(machine=machine, state=MachineState.STOPPING)
    if status not in instances.STOPPED:
        return MachineStatus(
            machine=machine, state=MachineState.UNKNOWN, reason=f"GCP says that it is {status.lower()}"
        )
    since = instances.moment(instance, "lastSuspendedTimestamp" if status == "SUSPENDED" else "lastStopTimestamp")
    cause = await _cause(context, machine, instance, since)
    is_new = time.time() - (since or 0) < context.settings.provision.settle_time
    reason = "" if is_new and not cause else _REASONS[cause]
    return MachineStatus(
        machine=machine,
        state=MachineState.STOPPED,
        reason=reason,
        since=since,
        doubtful=bool(reason) and not cause,
        by_itself=cause in (_BY_ITSELF, _FIRED),
        fired=cause == _FIRED,
        preempted=cause in _PREEMPTIONS,
    )


async def _missing(context: ProviderContext, machine: Machine) -> MachineStatus:
    """Its bill ended when it was deleted, if GCP still says when that was."""
    machine_status = rented.unlisted(context, machine)
    if machine_status.state is MachineState.GONE and machine.provider_id:
        for operation in await _operations(context, machine):
            if operation["operationType"] == "delete" and "error" not in operation:
                return replace(machine_status, since=instances.moment(operation, "endTime"))
    return machine_status


async def _operations(context: ProviderContext, machine: Machine) -> list[Json]:
    api = instances.api_for(context, [machine])
    with contextlib.suppress(Denied):
        return await api.items(
            api.path("zones", machine.zone, "operations"), filter=f"targetId = {machine.provider_id}"
        )
    return []


async def _cause(context: ProviderContext, machine: Machine, instance: Json, since: float | None) -> str:
    """The type of the first operation since its last start that could have stopped it."""
    stop = (machine.provider_id, since)
    if stop in _causes:
        return _causes[stop]
    operations = await _operations(context, machine)
    started = instances.moment(instance, "lastStartTimestamp") or 0
    timed = [(instances.moment(operation, "insertTime") or 0, operation["operationType"]) for operation in operations]
    cause = next((kind for at, kind in sorted(timed) if at >= started and kind in _REASONS), "")
    if cause in ("", _BY_ITSELF) and await self_ending.has_fired(context, machine, instance):
        cause = _FIRED
    # GCP drops old operations, and may be late with a new one.
    if cause or time.time() - (since or 0) > context.settings.provision.settle_time:
        _causes[stop] = cause
    return cause
