"""Runs several coroutines at once, and waits within a limit."""

import asyncio
import contextlib
from collections.abc import Coroutine, Iterable
from typing import Any, TypeVar

T = TypeVar("T")
RUNNING: set[asyncio.Task[Any]] = set()  # The event loop holds its tasks only weakly.


def in_background(work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    RUNNING.add(task := asyncio.create_task(work))
    task.add_done_callback(RUNNING.discard)
    return task


async def each(work: Iterable[Coroutine[Any, Any, T]], *, finish_all: bool = False) -> list[T]:
    """Return the results in order, or raise the first error. That cancels the rest, unless they should `finish_all`."""
    tasks = [asyncio.create_task(coroutine) for coroutine in work]
    try:
        if finish_all and tasks:
            await asyncio.wait(tasks)
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def is_set_within(event: asyncio.Event, seconds: float | None) -> bool:
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), seconds)
    return event.is_set()
