"""The calls with which a client on another machine sends and fetches files."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from core.engine.managed.records import Records
from core.engine.runner import Runner
from core.engine.traces import Traces
from core.engine.visitors.inbox import Inbox
from core.engine.visitors.outbox import Outbox
from core.store import log_files
from skytui.config.load import Config, load_config
from skytui.files import uploads
from skytui.home import Home
from skytui.model.errors import BadInput
from skytui.model.remote import Block, Item, Kept, LogPart, Piece
from skytui.model.requests import Caller

_COLLECT_EVERY = 600
_LOG_POLL = 0.1


class FileCalls:
    """Each public method is a call of the engine's."""

    def __init__(self, home: Home, inbox: Inbox, runner: Runner, managed: Records) -> None:
        self._home = home
        self._inbox = inbox
        self._runner = runner
        self._managed = managed

    def config(self, caller: Caller) -> Config:
        """Only its entries: the settings themselves may hold secrets."""
        return Config(entries=load_config(self._home, caller).entries)

    async def keep_tree(self, caller: Caller, origin: str, items: list[Item]) -> Kept:
        return await asyncio.to_thread(self._inbox.keep_tree, origin, items)

    async def keep_blocks(self, caller: Caller, blocks: list[Block]) -> None:
        await asyncio.to_thread(self._inbox.keep_blocks, blocks)

    def unfinished(self, caller: Caller, operation_id: str, job_ids: list[int]) -> list[str]:
        """Of these, the ones that may still write to an outbox."""
        jobs = [str(job_id) for job_id in job_ids if job_id in self._managed.jobs]
        return [operation_id] if operation_id in self._runner.open else jobs

    async def read_outbox(
        self, caller: Caller, token: str, target: str, leave: list[str], skip: int, offset: int
    ) -> AsyncIterator[list[Piece]]:
        batches = Outbox(self._home, token, target, leave).batches(skip, offset)
        while batch := await asyncio.to_thread(next, batches, None):
            yield batch

    async def empty_outbox(self, caller: Caller, token: str, target: str, leave: list[str]) -> None:
        await asyncio.to_thread(Outbox(self._home, token, target, leave).empty)

    async def read_log(self, caller: Caller, name: str, offset: int | None, tail: int) -> AsyncIterator[LogPart]:
        """Any file in `logs`, for as long as the client listens. Without an offset, the lines of its last bytes."""
        path = self._home.logs / name
        if not path.resolve().is_relative_to(self._home.logs.resolve()):
            raise BadInput(f"{name} is not a log.")
        if offset is None:
            offset = max(0, log_files.size(path) - tail)
            offset += log_files.read(path, offset).find(b"\n") + 1 if offset else 0
        while True:
            data = log_files.read(path, offset)
            yield LogPart(offset=offset, data=data, size=log_files.size(path))
            offset += len(data)
            while log_files.size(path) <= offset:
                await asyncio.sleep(_LOG_POLL)


async def keep_collecting(inbox: Inbox, runner: Runner, managed: Records, traces: Traces) -> None:
    while True:
        in_use = managed.submissions.copies_in_use()
        for run in runner.open.values():
            request, copy = run.arguments.request, run.arguments.copy
            in_use += [*(uploads.sources(request.task) if request else ()), *(copy.sources if copy else ())]
        with contextlib.suppress(OSError):  # The next round may fare better.
            if traces.is_whole:
                await asyncio.to_thread(inbox.collect, in_use)
        await asyncio.sleep(_COLLECT_EVERY)
