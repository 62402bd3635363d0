"""Runs the providers' blocking libraries beside the event loop."""

import asyncio
import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")
# asyncio's own pool is small, so one provider that does not answer would use it up.
_POOL = ThreadPoolExecutor(96, "provider")


async def reading(call: Callable[P, T], *arguments: P.args, **options: P.kwargs) -> T:
    return await asyncio.wrap_future(_POOL.submit(functools.partial(call, *arguments, **options)))


async def writing(call: Callable[P, T], *arguments: P.args, **options: P.kwargs) -> T:
    """When cancelled, this waits for the call, so that a teardown never overtakes the create that it interrupted."""
    future = asyncio.wrap_future(_POOL.submit(functools.partial(call, *arguments, **options)))
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        await asyncio.gather(future, return_exceptions=True)
        raise
