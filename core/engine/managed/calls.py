"""The engine's calls for managed jobs."""

import re
import time

from msgspec.structs import replace

from core.engine.context import Calls, EngineContext
from core.engine.managed import planning
from core.engine.managed.controller import ManagedJobController
from core.engine.operations.jobs import first_command
from core.engine.outputs import layout
from core.engine.planning import workspaces
from core.engine.state.snapshots import Sources
from skytui.files import uploads
from skytui.model.errors import BadInput
from skytui.model.managed import ManagedJob, ManagedRequest, Submitted
from skytui.model.offer import Plan
from skytui.model.requests import Caller
from skytui.model.task import Task
from skytui.sanitise import one_line
from skytui.task.mounts import with_rooted_targets


class ManagedCalls(Calls):
    def __init__(self, engine: EngineContext, controller: ManagedJobController) -> None:
        super().__init__(engine)
        self._controller = controller
        self._records = controller.records
        engine.feed.add_kind(ManagedJob, self._records.find, lambda job: job.status.ended)

    async def plan_managed(self, caller: Caller, request: ManagedRequest, first: int | None) -> list[Plan]:
        return await planning.plans(self._engine, self._records, request, caller, first)

    async def launch_managed(
        self, caller: Caller, request: ManagedRequest, git_credentials: dict[str, str], snapshots: Sources | None = None
    ) -> Submitted:
        self._engine.store.require_saved()
        folder = uploads.local_path(request.output_dir, caller) if request.output_dir else None
        tasks = tuple(with_rooted_targets(uploads.anchored(task, caller)) for task in request.tasks)
        request = replace(request, tasks=tasks, output_dir=folder)
        caller = workspaces.pinned(self._engine, caller, request.tasks, self._records.pools.get(request.pool or ""))
        plans = await planning.validate(self._engine, self._records, request, caller)
        warnings = tuple(dict.fromkeys(warning for plan in plans for warning in plan.warnings))
        request = replace(request, ceilings=request.ceilings or tuple(plan.limits for plan in plans))
        first_rank = _first_rank(request.tasks[0])
        if not request.pool:
            caller = await workspaces.with_accounts(self._engine, caller, request.tasks)
        async with self._records.submissions.adding(request, caller, snapshots or {}, git_credentials) as submission:
            if request.pool:
                planning.open_pool(self._records, request.pool)  # It may have been torn down meanwhile.
            first = (self._records.job_table.last_number() or self._last_with_files()) + 1
            jobs = self._jobs(submission.request, caller, range(first, first + request.num_jobs), first_rank)
            self._records.add(jobs, submission.id)
        self._controller.queue(jobs)
        return Submitted(ids=tuple(job.id for job in jobs), warnings=warnings)

    def cancel_managed(self, caller: Caller, ids: list[int]) -> list[ManagedJob]:
        for job_id in ids:
            self._records.find(job_id)
        with self._engine.store.transaction():
            return [self._controller.cancel(job_id, caller.user) for job_id in ids]

    def managed_jobs(self, caller: Caller, ended: bool, limit: int | None) -> list[ManagedJob]:
        return self._records.page(None, limit) if ended else list(reversed(self._records.jobs.values()))[:limit]

    def managed_request(self, caller: Caller, job_id: int) -> ManagedRequest:
        return self._records.submission(job_id).request

    async def callback_log(self, caller: Caller, job_id: int) -> str:
        job = self._records.find(job_id)
        if job.status.ended:
            await self._controller.callbacks.tasks.wait(job_id)
        return self._engine.logs.text(self._engine.home.callback_log(job_id))

    def _last_with_files(self) -> int:
        """Return the highest job id that has files, so that jobs after a lost database do not overwrite them."""
        paths = [*self._engine.home.outputs.glob("*"), *self._engine.home.callback_log(0).parent.glob("*")]
        return max((int(path.stem) for path in paths if path.stem.isdecimal()), default=0)

    def _jobs(self, request: ManagedRequest, caller: Caller, ids: range, first_rank: int) -> list[ManagedJob]:
        task, outputs = request.tasks[0], request.output_dir or str(self._engine.home.outputs)
        name = request.name or task.name
        job = ManagedJob(
            id=0,
            name=name and one_line(name),
            command=one_line(first_command(task.run or task.setup or ""))[:200],
            owner=caller.user,
            workspace=caller.workspace_name,
            priority=max(each.priority for each in task.resources) if request.priority is None else request.priority,
            pool=request.pool,
            batch=len(ids),
            resources=planning.describe(task),
            stages=tuple(one_line(each.name or "") for each in request.tasks),
            budget=request.budget,
            submitted_at=time.time(),
        )
        taken = set(request.output_taken)
        folders = (layout.name_folder(outputs, str(job_id), taken) if request.outputs else None for job_id in ids)
        return [
            replace(job, id=job_id, rank=rank, output_folder=folder)
            for rank, (job_id, folder) in enumerate(zip(ids, folders, strict=True), first_rank)
        ]


def _first_rank(task: Task) -> int:
    """Return the rank from which the jobs count. A user sets it to run some jobs of a batch again."""
    given = task.envs.get("SKYPILOT_JOB_RANK") or "0"
    if not re.fullmatch(r"[0-9]{1,9}", given):
        raise BadInput(f"SKYPILOT_JOB_RANK is '{one_line(given)}'.", fix="Give it a whole number, such as 18.")
    return int(given)
