"""Retries a node that does not answer, within a limit."""

import asyncio
import itertools
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from skytui.model.errors import AccessDenied, HostRefused, Unreachable

T = TypeVar("T")


async def keep_trying(
    attempt: Callable[[], Awaitable[T]],
    limit: float,
    setting: str,
    on_failure: Callable[[str], None],
    *,
    booting: bool = False,
) -> T:
    """Retry `attempt`. A `booting` machine may reject a good key for a while. `setting` is the limit's config key."""
    deadline = time.time() + limit
    for tries in itertools.count(1):
        began = time.time()
        try:
            return await attempt()
        except Unreachable as error:
            if isinstance(error, HostRefused) or (isinstance(error, AccessDenied) and not booting):
                raise
            if time.time() >= deadline and tries > 1:  # The first may have spanned a laptop's sleep.
                fix = error.fix or f"Check the host and the network, or raise {setting}."
                raise type(error)(f"{error.message} Gave up after {limit:g} s.", fix=fix) from error
            on_failure(f"{error.message.removesuffix('.')} (try {tries})")
            await asyncio.sleep(max(0.0, min(0.05 * tries**2, 2.0) - (time.time() - began)))
    raise AssertionError("unreachable")
