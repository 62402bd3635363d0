"""Opens the launch form with an earlier task. Its secrets were not kept, so the form asks for them."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from skytui.model.managed import ManagedJob, ManagedRequest
from skytui.model.requests import LaunchRequest
from skytui.model.states import ClusterStatus
from skytui.task.dump import pipeline_yaml, to_yaml
from tui import task_files
from tui.launch.budget_field import write_budget
from tui.launch.draft import Source
from tui.launch.form import LaunchForm
from tui.timers import write_timer

if TYPE_CHECKING:
    from tui.window import Window


def open_again(app: "Window", cluster_id: str, operation_id: str) -> None:
    """For a launch or an exec. One that was an attempt stands for its managed job."""
    client, cluster = app.client, app.records.clusters[cluster_id]
    if managed := app.records.attempts.get(operation_id):
        open_managed_again(app, app.records.managed[managed])
        return

    def read() -> tuple[LaunchRequest, Path, bool]:
        request = client.request(operation_id)
        was_exec = any(each.id == operation_id and each.kind == "exec" for each in client.operations(cluster_id))
        return request, task_files.new_draft(client.home, cluster.name, _task_yaml(request)), was_exec

    async def show(answer: tuple[LaunchRequest, Path, bool]) -> None:
        request, path, was_exec = answer
        source = Source(str(path), f"{request.task.name or 'the task'} again", is_file=True)
        values = {"cluster": cluster.name, "autostop": write_timer(request.autostop) if request.autostop else ""}
        values["budget"] = write_budget(request.budget)
        if was_exec and not any(each.cloud for each in request.task.resources):
            values["infra"] = cluster.infra
        on = cluster if was_exec and cluster.status is ClusterStatus.UP else None
        if app.screen is app.main:
            await app.push_screen(LaunchForm(source, on=on, values=values))

    app.call(read, show)


def _task_yaml(request: LaunchRequest) -> str:
    """With the timer that the flags set, since the form's field has no room for its --wait-for."""
    if not request.autostop:
        return to_yaml(request.task)
    resources = tuple(replace(each, autostop=request.autostop, autostop_off=False) for each in request.task.resources)
    return to_yaml(replace(request.task, resources=resources))


def open_managed_again(app: "Window", job: ManagedJob) -> None:
    client = app.client

    def read() -> tuple[ManagedRequest, Path]:
        request = client.managed.request(job.id)
        return request, task_files.new_draft(client.home, f"job-{job.id}", pipeline_yaml(request.tasks, request.name))

    async def show(answer: tuple[ManagedRequest, Path]) -> None:
        request, path = answer
        source = Source(str(path), f"{job.name or f'job M{job.id}'} again", is_file=True, earlier=request)
        values = {
            "managed": "yes",
            "pool": request.pool or "",
            "count": str(request.num_jobs) if request.num_jobs > 1 else "",
            "priority": "" if request.priority is None else str(request.priority),
            "outputs": shlex.join(request.outputs),
            "budget": write_budget(request.budget),
        }
        if app.screen is app.main:
            await app.push_screen(LaunchForm(source, values=values))

    app.call(read, show)
