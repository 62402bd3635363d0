"""What Nebius's capacity advisor says of each fabric. A launch learns of a full one only after minutes of waiting."""

from nebius.api.nebius.capacity import v1 as capacity

from core.provision.base.stock import StockCache
from core.provision.nebius import credentials, projects
from core.provision.nebius.api import Api
from core.provision.nebius.hardware import Room

_ROOMS: StockCache[list[Room]] = StockCache()


async def glance(api: Api) -> list[Room]:
    """The list is empty if the advisor is slow, or closed to this account."""
    key = (api.login, api.settings.endpoint, credentials.named_tenant(api.context, api.login))
    return await _ROOMS.glance(key, lambda: _fetch(api)) or []


async def _fetch(api: Api) -> list[Room]:
    request = capacity.ListResourceAdviceRequest(parent_id=await projects.tenant(api))
    return [_room(advice) for advice in await api.all(api.advice.list, request) if advice.spec.compute_instance]


def _room(advice: capacity.ResourceAdvice) -> Room:
    spec, status = advice.spec, advice.status
    assert spec.compute_instance
    name = f"{spec.compute_instance.platform}_{spec.compute_instance.preset.name}"
    on_demand, spot = _free(status.on_demand, status.reserved), _free(status.preemptible)
    return Room(name, spec.region, spec.fabric, on_demand, spot)


def _free(*pools: capacity.ResourceAdviceStatus.Availability) -> int | None:
    fresh = [pool.available for pool in pools if pool.data_state.name == "DATA_STATE_FRESH"]
    return sum(fresh) if fresh else None
