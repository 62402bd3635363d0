"""The calls with which a client on another machine sends and fetches files."""

import asyncio
from collections.abc import AsyncIterator

from core.engine.context import Calls, EngineContext
from core.engine.managed.records import ManagedRecords
from core.engine.operations.runner import Runner
from core.engine.outputs import records
from core.engine.rpc.remote.outbox import Outbox
from skytui.config.load import Config, load_config
from skytui.model.errors import BadInput
from skytui.model.job import LogChunk
from skytui.model.remote import Waiting
from skytui.model.requests import Caller


class FileCalls(Calls):
    def __init__(self, engine: EngineContext, runner: Runner, managed: ManagedRecords) -> None:
        super().__init__(engine)
        self._home = engine.home
        self._runner = runner
        self._managed = managed

    def config(self, caller: Caller) -> Config:
        """Return only the config's entries, since the settings themselves may hold secrets."""
        return Config(entries=load_config(self._home, caller).entries)

    async def offer_tree(self, caller: Caller, origin: str, tree: str, manifest: bytes) -> dict[str, int] | None:
        return await self._engine.snapshots.offer(origin, tree, manifest)

    async def receive_contents(self, caller: Caller, batch: bytes) -> None:
        await self._engine.snapshots.receive(batch)

    def outbox_state(self, caller: Caller, token: str, target: str) -> Waiting:
        copies = (run.arguments.copy for run in self._runner.open.values())
        paths = [each.target for each in copies if each and not each.upload]
        paths += [job.output_folder for job in self._managed.jobs.values() if job.output_folder]
        # Until a launch has its job, the name of that job's folder is not known.
        requests = (run.arguments.request for run in self._runner.open.values() if not run.operation.job_id)
        paths += [request.output_dir for request in requests if request and request.output_dir]
        for cluster_id in self._engine.clusters.live:
            paths += [
                outputs.folder for _, outputs in records.unreleased(self._engine, cluster_id, *records.COLLECTABLE)
            ]
        return Outbox(self._home, token, target).state(paths)

    async def read_outbox(
        self, caller: Caller, token: str, target: str, leave: list[str], skip: int, offset: int
    ) -> AsyncIterator[bytes]:
        batches = Outbox(self._home, token, target).batches(leave, skip, offset)
        while batch := await asyncio.to_thread(next, batches, None):
            yield batch.encoded

    async def empty_outbox(self, caller: Caller, token: str, target: str, leave: list[str]) -> None:
        await asyncio.to_thread(Outbox(self._home, token, target).empty, leave)

    async def read_log(self, caller: Caller, name: str, offset: int | None, tail: int) -> AsyncIterator[LogChunk]:
        """Follow a job's or an operation's log. With no offset, start at a line within its last `tail` bytes."""
        path = self._home.logs / name
        if not path.resolve().is_relative_to(self._home.logs.resolve()):
            raise BadInput(f"{name} is not a log.")
        if offset is None:
            spool = self._engine.store.spool
            offset = max(0, spool.size(path) - tail)
            offset += spool.read(path, offset).find(b"\n") + 1 if offset else 0
        async for chunk in self._engine.logs.tail(path, offset):
            yield chunk
