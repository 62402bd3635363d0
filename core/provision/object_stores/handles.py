"""Opens a location at its store, and briefly caches which are public, since plans ask often."""

import asyncio
import time
from collections.abc import Callable

from core.provision.contract import ProviderContext
from core.provision.object_stores.azure import AzureHandle
from core.provision.object_stores.contract import Handle, ProbeResult
from core.provision.object_stores.gcs import GcsHandle
from core.provision.object_stores.locations import Location
from core.provision.object_stores.s3 import S3Handle

_HANDLES: dict[str, Callable[..., Handle]] = {"gcs": GcsHandle, "azure": AzureHandle}
_KEPT_FOR = 10


def handle_on(location: Location, context: ProviderContext, *, anonymous: bool = False) -> Handle:
    return _HANDLES.get(location.store, S3Handle)(location, context, anonymous=anonymous)


class PublicProbes:
    def __init__(self) -> None:
        self._probes: dict[tuple[str, Location], tuple[float, asyncio.Task[ProbeResult]]] = {}

    async def probe(self, location: Location, context: ProviderContext) -> ProbeResult:
        """Return the status that someone without credentials sees."""
        handle, now = handle_on(location, context, anonymous=True), time.monotonic()
        self._probes = {key: probe for key, probe in self._probes.items() if now < probe[0] or not probe[1].done()}
        key = (handle.endpoint, location)
        if key not in self._probes:
            self._probes[key] = (now + _KEPT_FOR, asyncio.create_task(handle.probe()))
        return await asyncio.shield(self._probes[key][1])
