"""Opens a location at its store, and remembers for a while which are public, since plans ask often."""

import asyncio
import time
from collections.abc import Callable

from core.provision.contract import ProviderContext
from core.provision.object_stores.azure import AzureHandle
from core.provision.object_stores.contract import Handle, Sight
from core.provision.object_stores.gcs import GcsHandle
from core.provision.object_stores.locations import Location
from core.provision.object_stores.s3 import S3Handle

_HANDLES: dict[str, Callable[..., Handle]] = {"gcs": GcsHandle, "azure": AzureHandle}
_KEPT_FOR = 10


def handle_on(location: Location, context: ProviderContext, *, anonymous: bool = False) -> Handle:
    return _HANDLES.get(location.store, S3Handle)(location, context, anonymous=anonymous)


class PublicLooks:
    def __init__(self) -> None:
        self._looks: dict[tuple[str, Location], tuple[float, asyncio.Task[Sight]]] = {}

    async def look(self, location: Location, context: ProviderContext) -> Sight:
        """What someone without credentials sees."""
        handle, now = handle_on(location, context, anonymous=True), time.monotonic()
        self._looks = {key: look for key, look in self._looks.items() if now < look[0] or not look[1].done()}
        key = (handle.endpoint, location)
        if key not in self._looks:
            self._looks[key] = (now + _KEPT_FOR, asyncio.create_task(handle.look()))
        return await asyncio.shield(self._looks[key][1])
