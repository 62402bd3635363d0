"""The retry loop for calls to a provider's API."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from typing import TypeVar

from core.provision.base.errors import Busy, Throttled
from skytui.backoff import Backoff
from skytui.model.errors import BadCredentials, Offline, ProviderError, Transient

T = TypeVar("T")


async def retrying(
    send: Callable[[], Awaitable[T]],
    repeatable: bool,
    backoff: Backoff,
    *,
    retries: int = 3,
    inconclusive: Callable[[ProviderError], bool] = lambda error: isinstance(error, Offline | BadCredentials),
) -> T:
    """Call `send` until it succeeds, or until another try is unsafe or useless.

    A Busy or Throttled call was not carried out, so it is sent again until the backoff's patience is over.
    Any other Transient call may have been, so it is sent again only if `repeatable`, at most `retries` times.
    After such a try, an `inconclusive` error is raised as Transient, since the earlier try may have worked.
    """
    unanswered = 0
    while True:
        try:
            return await send()
        except (Busy, Throttled):
            if backoff.is_over:
                raise
        except Transient:
            unanswered += 1
            if not repeatable or unanswered > retries:
                raise
        except ProviderError as error:
            if unanswered and inconclusive(error):
                raise Transient(error.message, fix=error.fix) from error
            raise
        await asyncio.sleep(backoff.next() * random.uniform(1, 1.25))  # Calls throttled together come back apart.
