"""Creates each machine once at providers that have no idempotency tokens."""

import time
from collections.abc import Awaitable, Callable, Sequence

from msgspec.structs import replace

from core.provision.base.errors import Throttled
from core.provision.base.machines import polls
from core.provision.contract import Machine, ProviderContext, Reporter
from skytui.model.errors import ProviderError, Transient

Find = Callable[[str], Awaitable[Sequence[str]]]  # Returns the provider's ids of all machines with this name.
Launch = Callable[[], Awaitable[str]]  # Sends the create once, and returns the provider's id.


class Intents:
    """Records each machine of an order before asking for it, so that a lost reply leaks nothing."""

    def __init__(self, context: ProviderContext, recorded: Sequence[Machine], reporter: Reporter, find: Find) -> None:
        self.machines = list(recorded)
        self._context = context
        self._reporter = reporter
        self._find = find
        self._resumed = len(recorded)

    async def exists(self, rank: int) -> bool:
        """If the last request had no answer, wait until the machine is listed or the settling time is over."""
        if rank >= len(self.machines):
            return False
        machine = self.machines[rank]
        if machine.provider_id:
            return True
        async for _ in polls(self._context, f"{machine.id} to be listed, in case it was made", self._reporter):
            settled = time.time() > machine.created_at + self._context.settings.provision.settle_time
            if found := await self._find(machine.id):
                self._reporter.note(f"found {machine.id}, whose creation had no answer")
                self._record(rank, replace(machine, provider_id=found[0]))
                return True
            if settled:
                break
        return False

    async def create(self, rank: int, machine: Machine, launch: Launch) -> None:
        earlier = self.machines[rank] if rank < len(self.machines) else None
        self._record(rank, machine)
        try:
            provider_id = await launch()
        except ProviderError as error:
            unanswered = isinstance(error, Transient) and not isinstance(error, Throttled)
            self._record(rank, replace(machine, created_at=time.time()) if unanswered else earlier)
            raise
        self._record(rank, replace(machine, provider_id=provider_id, created_at=time.time()))

    async def end_duplicates(self, end: Callable[[str], Awaitable[None]]) -> None:
        """A request that had no answer may have been carried out after we had asked again."""
        for machine in self.machines[: self._resumed]:
            for duplicate in await self._find(machine.id):
                if duplicate != machine.provider_id:
                    self._reporter.note(f"terminating {duplicate}, a second {machine.id} that arrived late")
                    await end(duplicate)

    def _record(self, rank: int, machine: Machine | None) -> None:
        self.machines[rank : rank + 1] = [machine] if machine else []
        self._reporter.record(tuple(self.machines))
