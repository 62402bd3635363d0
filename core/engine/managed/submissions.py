"""What was handed over for managed jobs or a pool: the request, its files as they were, and its secrets."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator, Callable, Iterable
from secrets import token_hex

from msgspec import Struct
from msgspec.structs import replace

from core.engine.managed.snapshots import Snapshots
from core.engine.workbench import Workbench
from core.remote import git_workdir
from core.store.managed import ManagedStore
from core.store.secret_files import SecretFiles
from skytui.files import uploads
from skytui.model.managed import ManagedRequest
from skytui.model.requests import Caller
from skytui.model.task import GitWorkdir, Task
from skytui.task.secrets import redact


class Submission(Struct, frozen=True, kw_only=True):
    id: str
    caller: Caller
    request: ManagedRequest  # With the user's own paths, and without secrets.
    snapshots: tuple[dict[str, str], ...]  # For each task, from a local path to its copy. "" is a git workdir.
    has_secrets: bool = False

    @property
    def workdir(self) -> str | None:
        """The copy of its first task's."""
        workdir = self.request.tasks[0].workdir
        return self.snapshots[0][workdir if isinstance(workdir, str) else ""] if workdir else None


class Submissions:
    def __init__(self, bench: Workbench, store: ManagedStore, in_use: Callable[[], Iterable[str]]) -> None:
        self._bench = bench
        self._store = store
        self._in_use = in_use
        self._snapshots = Snapshots(bench.home)
        self._secrets = SecretFiles(bench.home.lasting_secrets, tuple[Task, ...], "Submit it again.")
        self._changing = asyncio.Lock()
        self._collecting: asyncio.Task[None] | None = None
        self._has_garbage = False
        self.get = functools.lru_cache(64)(self._load)

    @contextlib.asynccontextmanager
    async def adding(
        self, request: ManagedRequest, caller: Caller, git_credentials: dict[str, str]
    ) -> AsyncIterator[Submission]:
        """Something has to refer to it by the end of the block, or it is collected."""
        async with self._changing:
            try:
                snapshots = tuple([await self._snapshot(task, caller, git_credentials) for task in request.tasks])
                stored = replace(request, tasks=tuple(map(redact, request.tasks)))
                submission = Submission(
                    id=token_hex(8), caller=caller, request=stored, snapshots=snapshots, has_secrets=stored != request
                )
                if submission.has_secrets:
                    self._secrets.keep(submission.id, request.tasks)
                self._store.add_submission(submission.id, submission)
                yield submission
            except BaseException:
                self.collect()
                raise

    def task(self, submission: Submission, stage: int) -> Task:
        """With its secrets, and with its files in their snapshots."""
        tasks = self._secrets.read(submission.id) if submission.has_secrets else submission.request.tasks
        task, copies = tasks[stage], submission.snapshots[stage]
        if isinstance(task.workdir, GitWorkdir):
            task = replace(task, workdir="")
        return uploads.relocated(task, copies.__getitem__)

    def copies_in_use(self) -> list[str]:
        return [copy for each in set(self._in_use()) for its in self.get(each).snapshots for copy in its.values()]

    def collect(self) -> None:
        """Soon delete the snapshots and secrets that nothing refers to any more."""
        self._has_garbage = True
        if self._collecting is None or self._collecting.done():
            self._collecting = asyncio.create_task(self._collect())

    async def _collect(self) -> None:
        while self._has_garbage and self._bench.clusters.traces.is_whole:
            async with self._changing:
                self._has_garbage = False
                self._secrets.keep_only(set(self._in_use()))
                await asyncio.to_thread(self._snapshots.collect, self.copies_in_use())

    async def _snapshot(self, task: Task, caller: Caller, git_credentials: dict[str, str]) -> dict[str, str]:
        copies = {source: await self._take(source) for source in uploads.sources(task)}
        if isinstance(task.workdir, GitWorkdir):
            limit = self._bench.context(caller, task.config).settings.provision.git_timeout
            cache = self._bench.home.cache / "git"
            async with git_workdir.checkout(task.workdir, cache, caller, git_credentials, limit) as folder:
                copies[""] = await self._take(str(folder))
        return copies

    async def _take(self, source: str) -> str:
        return await asyncio.to_thread(self._snapshots.take, source)

    def _load(self, submission_id: str) -> Submission:
        return self._store.submission(submission_id, Submission)
