"""Finds the instances that our machines are, reads their state, and stops and starts them."""

import contextlib
from collections.abc import Sequence

from msgspec.structs import replace
from nebius.api.nebius.compute import v1 as compute

from core.provision.base import rented
from core.provision.base.errors import Missing
from core.provision.contract import Machine, MachineState, MachineStatus, Reporter
from core.provision.nebius import stops
from core.provision.nebius.api import Api
from core.remote.concurrency import each
from skytui.model.errors import NoCapacity, ProviderError, WrongState

_STATES = {"RUNNING": MachineState.RUNNING, "STOPPING": MachineState.STOPPING, "STOPPED": MachineState.STOPPED}


async def in_project(api: Api, project: str) -> list[compute.Instance]:
    return await api.all(api.instances.list, compute.ListInstancesRequest(parent_id=project))


async def look(api: Api, machines: Sequence[Machine]) -> list[MachineStatus]:
    listed: dict[str, compute.Instance] = {}
    for project in dict.fromkeys(machine.details["project"] for machine in machines):
        for instance in await in_project(api, project):
            listed[instance.metadata.id] = listed[instance.metadata.name] = instance

    async def one(machine: Machine) -> MachineStatus:
        # Pages shift when something is deleted between two of them, so a listing's silence is not trusted.
        instance = listed.get(machine.provider_id or machine.id) or await _get(api, machine)
        if instance is None:
            return rented.unlisted(api.context, machine)
        machine_status = _machine_status(machine, instance)
        return await stops.explained(api, machine_status, instance)

    return await each(map(one, machines))


async def stop(api: Api, machines: Sequence[Machine]) -> None:
    async def one(machine: Machine) -> None:
        instance = await _at_rest(api, machine)
        if instance and instance.status.state.name != "STOPPED":
            with contextlib.suppress(Missing):
                operation = await api.begin(api.instances.stop, compute.StopInstanceRequest(id=machine.provider_id))
                await api.finish(api.instances, operation, f"Nebius to stop {machine.id}")

    await each(map(one, machines), finish_all=True)


async def start(api: Api, machines: Sequence[Machine], reporter: Reporter) -> list[Machine]:
    found = await each(_at_rest(api, machine, reporter) for machine in machines)
    stopped = []
    for machine, instance in zip(machines, found, strict=True):
        if instance is None:
            raise WrongState(f"The machine {machine.id} no longer exists at Nebius.", fix="Tear the cluster down.")
        if instance.status.state.name != "RUNNING":
            stopped.append(machine)

    async def one(machine: Machine) -> None:
        stops.forget(machine.provider_id)
        operation = await api.begin(api.instances.start, compute.StartInstanceRequest(id=machine.provider_id))
        await api.finish(api.instances, operation, "Nebius to start the machines", reporter)

    await each(map(one, stopped), finish_all=True)
    return await until_running(api, machines, reporter)


async def until_running(api: Api, machines: Sequence[Machine], reporter: Reporter) -> list[Machine]:
    """After their operations have succeeded. Returns them with their addresses."""

    async def one(machine: Machine) -> Machine:
        async for _ in rented.polls(api.context, "the machines to run", reporter):
            instance = await _get(api, machine)
            if instance is None or instance.status.state.name == "ERROR":
                raise ProviderError(
                    f"The machine {machine.id} {'failed' if instance else 'was deleted'} before it ran."
                )
            machine_status = _machine_status(machine, instance)
            if machine_status.state is MachineState.STOPPED:
                raise NoCapacity(f"Nebius stopped the machine {machine.id} as soon as it had started.")
            if machine_status.state is MachineState.RUNNING:
                break
        return machine_status.machine

    return await each(map(one, machines))


async def _get(api: Api, machine: Machine) -> compute.Instance | None:
    with contextlib.suppress(Missing):
        if machine.provider_id:
            return await api.read(api.instances.get, compute.GetInstanceRequest(id=machine.provider_id))
    return None


async def _at_rest(api: Api, machine: Machine, reporter: Reporter | None = None) -> compute.Instance | None:
    """An instance takes one operation at a time."""
    async for _ in rented.polls(api.context, f"Nebius to finish with {machine.id}", reporter):
        instance = await _get(api, machine)
        if not instance or not (instance.status.reconciling or instance.status.state.name in ("STARTING", "STOPPING")):
            break
    return instance


def _machine_status(machine: Machine, instance: compute.Instance) -> MachineStatus:
    status, host = instance.status, ""
    for spec, interface in zip(instance.spec.network_interfaces[:1], status.network_interfaces, strict=False):
        inside = interface.ip_address.address.partition("/")[0]
        host = interface.public_ip_address.address.partition("/")[0] if spec.HasField("public_ip_address") else inside
        ssh = rented.ssh_at(machine, host or machine.ssh.host)
        machine = replace(machine, ssh=ssh, internal_address=inside or machine.internal_address)
    machine = replace(machine, provider_id=instance.metadata.id)
    state = _STATES.get(status.state.name, MachineState.UNKNOWN)
    if state is MachineState.STOPPED and status.reconciling:  # As one is that has yet to start.
        return MachineStatus(machine=machine, state=MachineState.UNKNOWN, reason="Nebius is working on it")
    if state is MachineState.RUNNING and not host:  # Its last one may be a stranger's by now.
        return MachineStatus(machine=machine, state=MachineState.UNKNOWN, reason="it has no address")
    if state is MachineState.UNKNOWN:
        return MachineStatus(machine=machine, state=state, reason=f"Nebius gives its state as {status.state.name}")
    return MachineStatus(machine=machine, state=state)
