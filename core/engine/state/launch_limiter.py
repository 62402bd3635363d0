"""Decides which managed jobs may be launching: a limited number at once, and those of higher priority first."""

import asyncio
import contextlib
import heapq
import itertools
from collections.abc import AsyncIterator, Callable
from typing import NamedTuple

from core.engine.controller import Postponed
from skytui.model.settings import JobSettings

_PAUSE_FOR_REPAIR = 2


class _Ticket(NamedTuple):
    rank: tuple[int, int, int]
    job_id: int
    use: Callable[[], bool]  # False if it no longer wants its turn.


class LaunchLimiter:
    def __init__(self) -> None:
        self.limits = JobSettings()
        self._launching: set[int] = set()
        self._under_way: set[int] = set()  # With an attempt, so also those that run or that wait for capacity.
        self._newcomers: list[_Ticket] = []
        self._returning: list[_Ticket] = []
        self._retry: asyncio.TimerHandle | None = None
        self._serials = itertools.count()

    def queue(self, job_id: int, priority: int, begin: Callable[[], bool]) -> None:
        """`begin` starts its attempt. Nothing is granted until `grant`, so that a batch is weighed as a whole."""
        heapq.heappush(self._newcomers, _Ticket((-priority, job_id, next(self._serials)), job_id, begin))

    def resume(self, job_id: int) -> None:
        self._under_way.add(job_id)

    def leave(self, job_id: int) -> None:
        self._under_way.discard(job_id)
        self._launching.discard(job_id)

    @contextlib.asynccontextmanager
    async def held(self, job_id: int, priority: int) -> AsyncIterator[None]:
        """Around one walk over the offers. A job that waits for capacity between two walks holds no turn."""
        try:
            if job_id not in self._launching:
                granted = asyncio.get_running_loop().create_future()

                def use() -> bool:
                    if wanted := not granted.done():
                        granted.set_result(None)
                    return wanted

                heapq.heappush(self._returning, _Ticket((-priority, job_id, next(self._serials)), job_id, use))
                asyncio.get_running_loop().call_soon(self.grant)
                await granted
            yield
        finally:
            self._launching.discard(job_id)
            asyncio.get_running_loop().call_soon(self.grant)

    def grant(self) -> None:
        while len(self._launching) < self.limits.max_launching:
            has_room = len(self._under_way) < self.limits.max_running
            queues = [queue for queue in (self._returning, self._newcomers if has_room else []) if queue]
            if not queues:
                return
            ticket = heapq.heappop(min(queues, key=lambda queue: queue[0].rank))
            try:
                used = ticket.use()
            except Postponed:
                heapq.heappush(self._newcomers, ticket)
                if self._retry:
                    self._retry.cancel()
                self._retry = asyncio.get_running_loop().call_later(_PAUSE_FOR_REPAIR, self.grant)
                return
            if used:
                self._launching.add(ticket.job_id)
                self._under_way.add(ticket.job_id)
