"""Terminates an order's machines and then removes what they used, at providers whose listings lag."""

import time
from collections.abc import Awaitable, Callable, Collection, Coroutine, Sequence
from typing import Any, NamedTuple

from core.provision.base.machines import polls
from core.provision.contract import Machine, ProviderContext, Reporter
from core.remote.concurrency import each


class TeardownCalls(NamedTuple):
    find: Callable[[], Awaitable[Collection[str]]]  # Lists the ids of the order's machines that have not ended.
    end: Callable[[str], Coroutine[Any, Any, object]]
    has_ended: Callable[[str], Awaitable[bool]]
    release: Callable[[], Awaitable[bool]]  # Removes what is free of charge, and returns False while that is in use.


async def tear_down(
    context: ProviderContext, machines: Sequence[Machine], reporter: Reporter, calls: TeardownCalls, held: str
) -> None:
    """Each round lists again, since what keeps `held` in use may be a machine that was too new to be listed."""
    asked = {machine.provider_id for machine in machines if machine.provider_id}
    await each(map(calls.end, asked), finish_all=True)  # These end even while listings fail.
    left, ended_at = set(asked), time.time()
    what = f"the machines to end and release {held}" if held else "the machines to end"
    async for _ in polls(context, what, reporter):
        is_settled = time.time() > ended_at + context.settings.provision.settle_time
        late = set(await calls.find()) - asked
        await each(map(calls.end, late), finish_all=True)
        asked |= late
        if left := left | late:
            left = {one for one in left if not await calls.has_ended(one)}
            ended_at, is_settled = time.time(), False
        if not left and await calls.release():
            return
        if is_settled:
            reporter.note(f"warning: {held} is in other use, and stays. It is free.")
            return
