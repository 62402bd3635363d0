"""Stops and starts instances, and waits until they run."""

import time
from collections.abc import Sequence

from core.provision.aws import instances, request
from core.provision.aws.api import Api, Record
from core.provision.aws.instances import reason_code, state_of
from core.provision.aws.refusals import is_forbidden, refusal
from core.provision.base.rented import polls, unlisted
from core.provision.contract import Machine, MachineState, Order, Reporter
from core.remote.concurrency import each
from skytui.model.errors import ProviderError, Transient

_TOO_EARLY = ("IncorrectInstanceState", "InvalidInstanceID.NotFound")
_ENDED = ("shutting-down", "terminated")


async def stop(api: Api, machines: Sequence[Machine]) -> None:
    asked = False
    async for _ in polls(api.context, "the instances to stop"):
        found = await instances.find(api, machines)
        pairs = zip(machines, found, strict=True)
        ids = [machine.provider_id for machine, instance in pairs if not _is_gone(api, machine, instance)]
        stopped = [instance["InstanceId"] for instance in found if instance and state_of(instance) == "stopped"]
        if not ids or (asked and ids == stopped):
            return
        if not asked:  # Even if they are listed as stopped, which may be old news.
            asked = not await api.attempt("ec2:StopInstances", unless=_TOO_EARLY, InstanceIds=ids)


async def start(api: Api, order: Order, machines: Sequence[Machine], reporter: Reporter) -> list[Machine]:
    if order.timers:
        await each(_give_timers(api, order, machine) for machine in machines)
    ids = [machine.provider_id for machine in machines]
    async for _ in polls(api.context, "the instances to finish stopping", reporter):
        if not await api.attempt("ec2:StartInstances", unless=_TOO_EARLY, InstanceIds=ids):
            break
        for machine_status in await instances.sight(api, machines):
            if machine_status.state is MachineState.GONE:
                raise ProviderError(f"The instance {machine_status.machine.provider_id} has been terminated.")
    return await addressed(api, machines, reporter)


async def _give_timers(api: Api, order: Order, machine: Machine) -> None:
    """If this is refused, the instance has its earlier timers until the engine reaches it."""
    text = request.user_data(api.context, order, machine.ssh.user, default_image="default_image" in machine.details)
    change: Record = {"InstanceId": machine.provider_id, "UserData": {"Value": text.encode()}}
    try:
        await api.attempt("ec2:ModifyInstanceAttribute", unless=_TOO_EARLY, **change)
    except ProviderError as error:
        if not is_forbidden(error):
            raise


async def running(
    api: Api, machines: Sequence[Machine], reporter: Reporter, *, addresses: bool = False
) -> list[Record]:
    """AWS may accept a launch or a start, and then fail it."""
    was_pending: set[str] = set()
    settled_at = time.time() + api.context.settings.provision.settle_time  # Until then "stopped" may be old news.
    async for _ in polls(api.context, "the instances to run", reporter):
        found = await instances.find(api, machines)
        _refuse_the_ended(api, found)
        ready = []
        for machine, instance in zip(machines, found, strict=True):
            if state_of(instance) == "pending":
                was_pending.add(machine.id)
            elif instance and state_of(instance) == "running":
                ready += [instance] if instances.address_of(machine, instance) or not addresses else []
            elif instance and (machine.id in was_pending or time.time() > settled_at) and reason_code(instance):
                raise _failure(api, instance)
        if len(ready) == len(machines):
            break
    return ready


async def addressed(api: Api, machines: Sequence[Machine], reporter: Reporter) -> list[Machine]:
    pairs = zip(machines, await running(api, machines, reporter, addresses=True), strict=True)
    return [instances.located(machine, instance) for machine, instance in pairs]


def _is_gone(api: Api, machine: Machine, instance: Record | None) -> bool:
    return state_of(instance) in _ENDED if instance else unlisted(api.context, machine).state is MachineState.GONE


def _refuse_the_ended(api: Api, found: Sequence[Record | None]) -> None:
    for instance in found:
        if instance and state_of(instance) in _ENDED:
            raise _failure(api, instance)


def _failure(api: Api, instance: Record) -> ProviderError:
    code = reason_code(instance).partition(".")[2] or "NoReasonGiven"
    code = "InsufficientInstanceCapacity" if code.startswith("Spot") else code
    said = f"The instance {instance['InstanceId']} is {state_of(instance)}"
    error = refusal(code, said, action="ec2:RunInstances", region=api.region, profile=api.profile)
    return ProviderError(error.message) if isinstance(error, Transient) else error  # Asking again would not help.
