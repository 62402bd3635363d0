"""Whether, and when, a launch or start that has found no machines tries again."""

import time

from core.engine.clusters import FREED
from core.engine.operations.run import Run
from core.remote.concurrency import is_set_within
from skytui import display
from skytui.model.errors import BadRequest, SkytuiError

_LONGEST_PAUSE = 120


def may_retry(run: Run, error: SkytuiError) -> bool:
    patience = run.arguments.patience
    if patience is None:
        return run.arguments.retry_until_up
    # Only time in which it could try counts: not a laptop's sleep, nor a night with no engine.
    return time.monotonic() - run.began < patience and not isinstance(error, BadRequest)


async def pause(run: Run, error: SkytuiError, round_number: int) -> None:
    """Cut short when another cluster ends, which may have had the hosts or the quota."""
    seconds = min(2 ** min(round_number + 1, 10), _LONGEST_PAUSE)
    next_try = time.time() + seconds
    run.note(f"✗ {error}")
    clock = time.strftime("%H:%M:%S", time.localtime(next_try))
    run.waiting(f"trying again in {display.duration(seconds)}, at {clock}", seconds)
    with run.bench.feed.listen(FREED) as freed:
        while time.time() < next_try and not freed.is_set():  # By the wall clock, which goes on while a laptop sleeps.
            await is_set_within(freed, min(1, next_try - time.time()))
