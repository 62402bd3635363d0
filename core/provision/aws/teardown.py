"""Removes what was made for an order, by its tags, and nothing else."""

import time
from collections.abc import Sequence

from core.provision.aws import efa, firewall, instances, marks
from core.provision.aws.api import Api
from core.provision.aws.instances import state_of
from core.provision.aws.refusals import is_closed, is_forbidden
from core.provision.base.rented import polls, unlisted
from core.provision.contract import Lingering, Machine, MachineState, Order, Reporter
from core.remote.concurrency import each
from skytui.model.errors import ProviderError

_PATIENCE = 20  # Seconds. GPU and metal instances can take many minutes to shut down.
_UNKNOWN = "InvalidInstanceID.NotFound"
_GONE = (
    *("InvalidGroup.NotFound", "InvalidPlacementGroup.Unknown"),
    *("InvalidAllocationID.NotFound", "InvalidVolume.NotFound"),
)
_STILL_USED = ("DependencyViolation", "InvalidPlacementGroup.InUse", "InvalidIPAddress.InUse")


async def terminate(api: Api, order: Order, machines: Sequence[Machine], reporter: Reporter) -> None:
    recorded = {machine.provider_id for machine in machines if machine.provider_id}
    settle_time, ended_at = api.context.settings.provision.settle_time, 0.0
    async for _ in polls(api.context, "the instances' network to be free", reporter):
        # Each time round, since what holds on to it may be an instance that was too new to be listed.
        try:
            listed = await instances.describe(api, marks.made_for(order.name, order.home_id))
        except ProviderError as error:
            if machines or not is_closed(error):
                raise
            return  # Which is why nothing was made there.
        ours = (one for one in listed if instances.came_from(one, order.name) and state_of(one) != "terminated")
        ids = recorded | {instance["InstanceId"] for instance in ours}
        # A volume is free for the next cluster only once its instance has terminated.
        if not await end_instances(api, ids, machines, reporter, patient=bool(order.volumes)):
            raise Lingering(f"The instances of {order.name} are shutting down, and are billed no more.")
        recorded, ended_at = set(), time.time() if ids or not ended_at else ended_at
        settled = time.time() > ended_at + settle_time
        removals = [remove_groups(api, order.name, order.home_id, reporter), _release_addresses(api, order)]
        removed, released = await each(removals)
        if released and (removed or settled):
            break
    if not removed:  # The user has given it to a file system, say, or named it in another group's rule.
        reporter.note(f"warning: the group skytui-{order.name} in {api.region} is in other use, and stays. It is free.")


async def end_instances(
    api: Api, ids: set[str], machines: Sequence[Machine], reporter: Reporter | None, *, patient: bool = True
) -> bool:
    """Return False if some are still shutting down. `machines` tell one that is too new to list from one long gone."""
    began = time.time()
    recorded = {machine.provider_id: machine for machine in machines}
    left, asked = set(ids), set[str]()

    def may_lag(one: str) -> bool:
        return one in recorded and unlisted(api.context, recorded[one]).state is not MachineState.GONE

    async for _ in polls(api.context, "the instances to terminate", reporter):
        # A look comes first: a policy that goes by tags may forbid a call about an instance that is no more.
        listed = await instances.describe(api, {"instance-id": sorted(left)}) if left else []
        states = {instance["InstanceId"]: state_of(instance) for instance in listed}
        left = {one for one in left if (states[one] != "terminated" if one in states else may_lag(one))}
        if not left:
            return True
        if not patient and time.time() > began + _PATIENCE and {states.get(one) for one in left} == {"shutting-down"}:
            break
        asking = sorted(left - asked)  # A call for each, since one unknown id fails a whole call.
        calls = (api.attempt("ec2:TerminateInstances", unless=[_UNKNOWN], InstanceIds=[one]) for one in asking)
        asked |= {one for one, refused in zip(asking, await each(calls, finish_all=True), strict=True) if not refused}
    return False


async def remove_groups(api: Api, made_for: str, home_id: str, reporter: Reporter | None = None) -> bool:
    """Return whether there is none to wait for. A terminated instance's interfaces hold on to them for a while."""
    security, placement = await each(
        [firewall.own_groups(api, made_for, home_id), efa.own_placement_groups(api, made_for, home_id)]
    )
    removals = [_try(api, "ec2:DeleteSecurityGroup", GroupId=group["GroupId"]) for group in security]
    removals += [_try(api, "ec2:DeletePlacementGroup", GroupName=group["GroupName"]) for group in placement]
    try:
        return all(await each(removals, finish_all=True))
    except ProviderError as error:
        if not is_forbidden(error):
            raise
        if reporter:
            reporter.note(f"warning: the group skytui-{made_for} in {api.region} stays. It is free. {error.fix}")
        return True


async def remove(api: Api, action: str, **which: str) -> None:
    async for _ in polls(api.context, f"{', '.join(which.values())} to be free"):
        if await _try(api, action, **which):
            return


async def _release_addresses(api: Api, order: Order) -> bool:
    addresses = await efa.own_addresses(api, order.name, order.home_id)
    return all(await each(_try(api, "ec2:ReleaseAddress", AllocationId=one["AllocationId"]) for one in addresses))


async def _try(api: Api, action: str, **which: str) -> bool:
    return await api.attempt(action, unless=(*_GONE, *_STILL_USED), **which) not in _STILL_USED
