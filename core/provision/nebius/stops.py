"""Why a machine has stopped. Nebius says only who asked for what, so a stop that nobody asked for came from inside."""

from msgspec.structs import replace
from nebius.api.nebius.common.v1 import Operation
from nebius.api.nebius.compute.v1 import Instance

from core.provision.contract import MachineState, MachineStatus
from core.provision.nebius.api import Api

_REQUESTS_TO_RUN = (".CreateInstanceRequest", ".StartInstanceRequest")
_REQUEST_TO_STOP = ".StopInstanceRequest"
_last_operations: dict[str, Operation | None] = {}  # Of stopped instances: each stop is asked about once.


async def explained(api: Api, machine_status: MachineStatus, instance: Instance) -> MachineStatus:
    key = instance.metadata.id
    if machine_status.state is not MachineState.STOPPED:
        forget(key)
        return machine_status
    if key not in _last_operations:
        operations = await api.operations(api.instances, key)
        _last_operations[key] = next(filter(_asks_to_run_or_stop, reversed(operations)), None)
    last = _last_operations[key]
    if last is None:
        return replace(machine_status, reason="stopped, and Nebius no longer says why", doubtful=True)
    if last.request.type_url.endswith(_REQUEST_TO_STOP):
        since = last.finished_at.timestamp() if last.finished_at else None
        return replace(machine_status, reason="stopped outside skytui", since=since)
    if last.status is None or last.status.code.name != "OK":
        return replace(machine_status, reason="Nebius could not start it")
    if instance.status.maintenance_event_id:
        return replace(machine_status, reason="stopped for maintenance of its host")
    if instance.spec.HasField("preemptible"):
        return replace(machine_status, reason="preempted, or powered off from inside", doubtful=True)
    return replace(machine_status, reason="powered off from inside, or its host failed", by_itself=True, doubtful=True)


def _asks_to_run_or_stop(operation: Operation) -> bool:
    """Nebius also lists changes of labels, and what it does by itself after a poweroff or a preemption."""
    kind: str = operation.request.type_url
    return kind.endswith(_REQUESTS_TO_RUN) or (kind.endswith(_REQUEST_TO_STOP) and bool(operation.created_by))


def forget(instance_id: str) -> None:
    _last_operations.pop(instance_id, None)
