"""Reaches a volume at its provider, and only through the account that has it."""

import contextlib
from collections.abc import AsyncIterator

from msgspec.structs import replace

from core.engine.context import EngineContext
from core.provision.capabilities import SupportsVolumes
from skytui.model.requests import Caller
from skytui.model.volume import Volume


@contextlib.asynccontextmanager
async def provider_of(
    engine: EngineContext, volume: Volume, caller: Caller | None = None
) -> AsyncIterator[SupportsVolumes]:
    """Yield the provider in the volume's own account. To another it would look as if the volume were gone."""
    async with engine.account(engine.volumes.states[volume.id].access, caller, fresh=True) as provider:
        assert isinstance(provider, SupportsVolumes)
        yield provider


async def refresh(engine: EngineContext, volume_id: str, caller: Caller) -> Volume:
    """Record what the provider says of a volume, unless it is being created or deleted."""
    volume = engine.volumes.find(volume_id)
    if volume.is_changing:
        return volume
    async with provider_of(engine, volume, caller) as provider:
        seen = await provider.refresh_volume(replace(volume, reason=""))
    volume = engine.volumes.find(volume_id)
    changes = {field: getattr(seen, field) for field in ("status", "reason", "size_gb", "hourly", "shared", "zone")}
    return volume if volume.is_changing else engine.volumes.update(volume_id, **changes)
