"""Asks the user's own hosts whether a task's mounts can go where it wants them."""

from collections.abc import Sequence

from core.agent.methods import Methods
from core.provision.capabilities import UsesOwnHardware
from core.provision.contract import Machine, Order, Provider, ProviderContext
from core.remote.concurrency import each
from skytui.model.errors import NodeError, Unreachable
from skytui.model.task import Task
from skytui.task.mounts import with_rooted_targets


def targets_of(task: Task) -> tuple[str, ...]:
    rooted = with_rooted_targets(task)
    return (*rooted.file_mounts, *rooted.buckets)


def may_be_closed(task: Task, provider: Provider, order: Order) -> bool:
    """Return whether a cluster's hosts have to be asked. In a container, any target will do."""
    return bool(targets_of(task)) and isinstance(provider, UsesOwnHardware) and not order.resources.image_id


async def objection(
    task: Task, provider: Provider, order: Order, machines: Sequence[Machine], context: ProviderContext
) -> str | None:
    """Return why a host cannot take the mounts. A silent host counts as able, since the launch asks it again."""
    assert isinstance(provider, UsesOwnHardware)

    async def ask(machine: Machine) -> str | None:
        may_sudo = provider.may_sudo(order, machine)
        try:
            channel = (await context.link(machine.ssh)).channel
            reason = await channel.call(machine.id, Methods.mount_problem, targets=targets_of(task), may_sudo=may_sudo)
        except (Unreachable, NodeError):
            return None
        return f"{machine.label}: {reason}" if reason else None

    return next(filter(None, await each(map(ask, machines))), None)
