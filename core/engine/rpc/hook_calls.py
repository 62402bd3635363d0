"""The engine's call for the output of a cluster's hooks."""

import asyncio
from collections.abc import AsyncIterator
from pathlib import Path

from core.agent.lifecycle.hook_logs import LAST_LINE
from core.engine.context import Workbench
from core.store import log_files
from skytui.model.errors import SkytuiError
from skytui.model.job import LogChunk
from skytui.model.requests import Caller
from skytui.model.states import ClusterStatus
from skytui.model.task import HookEvent

_MAY_BE_RUNNING = (ClusterStatus.UP, ClusterStatus.STOPPING, ClusterStatus.TERMINATING)
_LOOK_INTERVAL = 0.25


class HookCalls:
    """Each public method is a call of the engine's."""

    def __init__(self, bench: Workbench) -> None:
        self._bench = bench

    async def hook_log(
        self, caller: Caller, cluster: str, event: HookEvent | None, rank: int | None, tail: int, follow: bool
    ) -> AsyncIterator[LogChunk]:
        clusters = self._bench.clusters
        found = clusters.find(cluster, ended=True)
        path = _latest(self._bench.home.hook_logs(found.id), event, rank)
        if path is None:
            stopped = found.status is ClusterStatus.STOPPED and clusters.placements[found.id].hook_time
            raise SkytuiError(
                f"Cluster {found.name} has no output of a {f'{event} ' if event else ''}hook.",
                fix="If it stopped itself while no engine ran, that comes home with the next start." if stopped else "",
            )
        offset, ending = log_files.tail_offset(path, tail) if tail else 0, b""
        while True:
            goes_on = follow and clusters.find(found.id, ended=True).status in _MAY_BE_RUNNING
            if data := log_files.read(path, offset):
                yield LogChunk(offset=offset, data=data)
                offset, ending = offset + len(data), (ending + data)[-len(LAST_LINE) :]
            elif ending == LAST_LINE or not goes_on:
                return
            else:
                await asyncio.sleep(_LOOK_INTERVAL)


def _latest(folder: Path, event: HookEvent | None, rank: int | None) -> Path | None:
    return max(folder.glob(f"*-{event or '*'}-{'*' if rank is None else rank}.log"), default=None)
