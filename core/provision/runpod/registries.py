"""Stores a task's registry login at RunPod for as long as the cluster's pod exists."""

from core.provision.contract import Order
from core.provision.runpod.api import Api
from core.provision.runpod.replies import Registry
from skytui.model.errors import BadRequest


async def ensure(api: Api, order: Order) -> str | None:
    login = api.context.registry
    if not login or not login.password:  # A server alone only says where the image is.
        return None
    if found := await _find(api, order.name):
        return found[0]
    body = {"name": _name(order.name), "username": login.username, "password": login.password}
    return (await api.create("/registries", body, Registry)).id


async def remove_if_unused(api: Api, order_name: str) -> bool:
    try:
        for registry in await _find(api, order_name):
            await api.delete(f"/registries/{registry}")
    except BadRequest:  # Either RunPod still counts a pod that has just gone, or the login is gone too.
        return not await _find(api, order_name)
    return True


def _name(order_name: str) -> str:
    return f"skytui-{order_name}"


async def _find(api: Api, order_name: str) -> list[str]:
    registries = await api.listing("/registries", "registries", Registry)
    return [registry.id for registry in registries if registry.name == _name(order_name)]
