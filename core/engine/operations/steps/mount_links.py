"""A launch's part in mounting at targets that the SSH user cannot write on their own hosts."""

from core.agent.methods import Methods
from core.engine.operations.run import Run
from core.engine.planning import mount_targets
from core.provision.capabilities import Borrowed
from core.remote.bundle import bundle
from core.remote.concurrency import each
from skytui.model.errors import NothingFits


async def require_possible(run: Run) -> None:
    """Refuse before anything on a cluster that exists is started or changed."""
    task, order = run.request.task, run.placement.order
    if not (order and _is_needed(run)):
        return
    if reason := await mount_targets.objection(task, run.provider, order, run.placement.machines, run.context):
        raise NothingFits(f"The task does not fit cluster {run.cluster.name}: {reason}.")


async def make(run: Run) -> None:
    provider, order = run.provider, run.placement.order
    if not (order and isinstance(provider, Borrowed) and _is_needed(run)):
        return
    targets, version = mount_targets.targets_of(run.request.task), bundle().version
    made = await each(
        run.ask(rank, Methods.link_mounts, targets=targets, may_sudo=provider.may_sudo(order, machine), version=version)
        for rank, machine in enumerate(run.placement.machines)
    )
    for path in dict.fromkeys(path for paths in made for path in paths):
        run.note(f"linked {path} with sudo")


def _is_needed(run: Run) -> bool:
    assert run.placement.order
    return not run.arguments.skip_mounts and mount_targets.may_be_closed(
        run.request.task, run.provider, run.placement.order
    )
