"""What a start adds for nodes from which skytui's folder was deleted, before it sets their timers again."""

from core.engine.monitor.watcher import WIPED
from core.engine.operations import unsaved_results
from core.engine.operations.run import Run
from core.engine.outputs import records
from core.remote.concurrency import each
from skytui.model.outputs import OutputStatus


async def clear_nodes(run: Run) -> None:
    """End what still runs there, since nothing could follow or cancel it."""
    if run.placement.stopped or not run.placement.wiped:
        return
    # The watcher reports the first such node that it finds, but a job runs on all of its nodes.
    conditions = await each(run.ask(rank, "inspect") for rank in range(run.cluster.num_nodes))
    wiped = {*run.placement.wiped, *(rank for rank, seen in enumerate(conditions) if not seen["configured"])}
    run.place(wiped=tuple(sorted(wiped)))
    if 0 in wiped:
        run.bench.jobs.lose_open(run.cluster_id, WIPED)
    await each(run.ask(rank, "reclaim", rented=run.provider.traits.rented) for rank in wiped)


async def guard_results(run: Run) -> None:
    """The nodes have forgotten which files are outputs, so their disks are kept until the user has had a look."""
    if not (wiped := run.placement.wiped):
        return
    for job, outputs in records.unreleased(run.bench, run.cluster_id, *records.COLLECTABLE, OutputStatus.MISSING):
        reason = f"{WIPED}, with the record of its outputs; `skytui cp` fetches what it wrote"
        records.update(run.bench, job, status=OutputStatus.MISSING, reason=reason, deferred=False)
        await each(run.ask(rank, "job_outcome", job_id=job.id, adopted=list(outputs.paths)) for rank in wiped)
    if run.placement.may_hold_results:
        await unsaved_results.tell_timers(run)
    if run.placement.hook_time:
        run.note("warning: the task's hooks were in the deleted folder. Launch it again to set them.")
    run.place(wiped=(), uploads={})
