"""Finds EC2 instances, reads what state they are in, and waits for another."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from msgspec.structs import replace

from core.provision.aws.api import Api, Record, tags_of
from core.provision.base import tags
from core.provision.base.rented import ssh_at, unlisted
from core.provision.contract import Machine, MachineState, MachineStatus

LIVE = ("pending", "running", "stopping", "stopped")
_MOST_FILTER_VALUES = 200
_STATES = {
    "pending": MachineState.RUNNING,
    "running": MachineState.RUNNING,
    "stopping": MachineState.STOPPING,
    "stopped": MachineState.STOPPED,
    "shutting-down": MachineState.GONE,  # It is billed no more, and there is no way back.
    "terminated": MachineState.GONE,
}
_POWERED_OFF = "Client.InstanceInitiatedShutdown"
_PREEMPTED = ("Server.SpotInstanceTermination", "Server.SpotInstanceShutdown")


async def describe(api: Api, where: Mapping[str, Sequence[str]]) -> list[Record]:
    """By a filter, since one unknown id would fail a call that names them."""
    reservations = await api.listing("ec2:DescribeInstances", "Reservations", where, MaxResults=1000)
    return [instance for reservation in reservations for instance in reservation["Instances"]]


async def find(api: Api, machines: Sequence[Machine]) -> list[Record | None]:
    """An instance for each machine that AWS lists."""
    ids = [machine.provider_id for machine in machines]
    by_id = all(ids) and len(ids) <= _MOST_FILTER_VALUES
    listed = await describe(api, {"instance-id": ids} if by_id else {}) if machines else []
    found = {key: instance for instance in listed for key in (instance["InstanceId"], node_id(instance))}
    return [found.get(machine.provider_id or machine.id) for machine in machines]


async def sight(api: Api, machines: Sequence[Machine]) -> list[MachineStatus]:
    pairs = zip(machines, await find(api, machines), strict=True)
    return [_machine_status(machine, found) if found else unlisted(api.context, machine) for machine, found in pairs]


def node_id(instance: Record) -> str:
    return f"{tags_of(instance).get(tags.MADE_FOR)}-{instance['AmiLaunchIndex']}"


def came_from(instance: Record, order_name: str) -> bool:
    """A copy that someone has launched of ours has its tags too, but not its token."""
    return (instance.get("ClientToken") or order_name) == order_name


def state_of(instance: Record | None) -> str:
    return str(instance["State"]["Name"]) if instance else "unlisted"


def reason_code(instance: Record) -> str:
    return str(instance.get("StateReason", {}).get("Code", ""))


def address_of(machine: Machine, instance: Record) -> str:
    return str(instance.get("PrivateIpAddress" if machine.details.get("internal") else "PublicIpAddress") or "")


def located(machine: Machine, instance: Record) -> Machine:
    """It keeps its last addresses while it has none."""
    host = address_of(machine, instance) or machine.ssh.host
    return replace(
        machine,
        provider_id=instance["InstanceId"],
        zone=instance["Placement"]["AvailabilityZone"],
        ssh=ssh_at(machine, host),
        internal_address=instance.get("PrivateIpAddress") or machine.internal_address,
    )


def _machine_status(machine: Machine, instance: Record) -> MachineStatus:
    state = _STATES.get(state_of(instance), MachineState.UNKNOWN)
    machine = located(machine, instance)
    if state is MachineState.RUNNING and not address_of(machine, instance):  # Its last one may be a stranger's by now.
        return MachineStatus(machine=machine, state=MachineState.UNKNOWN, reason="the instance has no address yet")
    if state is MachineState.RUNNING:
        started = instance.get("LaunchTime")  # AWS moves this at each start.
        return MachineStatus(machine=machine, state=state, started_at=started and started.timestamp())
    code = reason_code(instance)
    reason = ""
    if code in _PREEMPTED:
        reason = "preempted"
    elif code not in ("", _POWERED_OFF, "Client.UserInitiatedShutdown"):
        reason = instance["StateReason"].get("Message", code)
    return MachineStatus(
        machine=machine,
        state=state,
        reason=reason,
        since=_since(instance),
        by_itself=code == _POWERED_OFF,
        preempted=code in _PREEMPTED,
    )


def _since(instance: Record) -> float | None:
    if written := re.search(r"\((\S+ \S+) (GMT|UTC)\)", instance.get("StateTransitionReason", "")):
        with contextlib.suppress(ValueError):
            return datetime.fromisoformat(written[1]).replace(tzinfo=UTC).timestamp()
    return None
