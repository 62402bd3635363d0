"""Creates each machine once at providers that have no idempotency tokens, and no tags on their volumes."""

import re
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol, TypeVar

from msgspec.structs import replace

from core.provision.base import rented
from core.provision.base.errors import Throttled
from core.provision.base.tags import Provenance
from core.provision.contract import Machine, MachineStatus, ProviderContext, Reporter
from skytui.model.errors import ProviderError, Transient
from skytui.model.volume import Volume

Find = Callable[[str], Awaitable[Sequence[str]]]  # The provider's ids of all that have this name.


class _Named(Protocol):
    @property
    def id(self) -> str: ...

    @property
    def name(self) -> str | None: ...


N = TypeVar("N", bound=_Named)


class Intents:
    """The machines of one order, as they are recorded."""

    def __init__(self, context: ProviderContext, recorded: Sequence[Machine], reporter: Reporter, find: Find) -> None:
        self.machines = list(recorded)
        self._context = context
        self._reporter = reporter
        self._find = find
        self._resumed = len(recorded)

    async def exists(self, rank: int) -> bool:
        """If the last request for it had no answer, this takes until it is listed or the settling time is over."""
        if rank >= len(self.machines):
            return False
        machine = self.machines[rank]
        if machine.provider_id:
            return True
        async for _ in rented.polls(self._context, f"{machine.id} to be listed, in case it was made", self._reporter):
            settled = time.time() > machine.created_at + self._context.settings.provision.settle_time
            if found := await self._find(machine.id):
                self._reporter.note(f"found {machine.id}, whose creation had no answer")
                self._record(rank, replace(machine, provider_id=found[0]))
                return True
            if settled:
                break
        return False

    async def ask(self, rank: int, machine: Machine, request: Callable[[], Awaitable[str]]) -> None:
        """`request` sends the create once, and returns the provider's id."""
        earlier = self.machines[rank] if rank < len(self.machines) else None
        self._record(rank, machine)
        try:
            provider_id = await request()
        except ProviderError as error:
            unanswered = isinstance(error, Transient) and not isinstance(error, Throttled)
            self._record(rank, replace(machine, created_at=time.time()) if unanswered else earlier)
            raise
        self._record(rank, replace(machine, provider_id=provider_id, created_at=time.time()))

    async def end_twins(self, end: Callable[[str], Awaitable[None]]) -> None:
        """A request that had no answer may have been carried out after we had asked again."""
        for machine in self.machines[: self._resumed]:
            for twin in await self._find(machine.id):
                if twin != machine.provider_id:
                    self._reporter.note(f"terminating {twin}, a second {machine.id} that arrived late")
                    await end(twin)

    def _record(self, rank: int, machine: Machine | None) -> None:
        self.machines[rank : rank + 1] = [machine] if machine else []
        self._reporter.record(tuple(self.machines))


def machine_statuses(
    context: ProviderContext,
    machines: Sequence[Machine],
    listed: Sequence[N],
    read: Callable[[Machine, N], MachineStatus],
) -> list[MachineStatus]:
    """From a whole listing. A machine whose creation has had no answer goes by its name."""
    by_id, by_name = {each.id: each for each in listed}, {each.name: each for each in reversed(listed)}
    found = (by_id.get(machine.provider_id) if machine.provider_id else by_name.get(machine.id) for machine in machines)
    return [
        read(machine, its) if its else rented.unlisted(context, machine)
        for machine, its in zip(machines, found, strict=True)
    ]


def volume_name(volume: Volume, home_id: str) -> str:
    """Its name at the provider, which stands in for tags."""
    return volume.name if volume.use_existing else f"{volume.id}-sky{home_id}"


def volume_provenance(name: str) -> Provenance | None:
    """None for a volume that skytui did not make."""
    ours = re.fullmatch(r"(.+)-sky([0-9a-f]{12})", name)
    return Provenance(home_id=ours[2], owner="", cluster="", made_for=ours[1]) if ours else None
