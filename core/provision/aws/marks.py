"""The tags on what is made for an order, and the filter that finds it again."""

from core.provision.base import tags
from core.provision.contract import Order, ProviderContext


def on(order: Order, context: ProviderContext) -> dict[str, str]:
    """The user's labels may replace the name, but none of our own marks."""
    return {"Name": order.name} | context.settings.aws.labels | order.resources.labels | tags.of_order(order)


def made_for(name: str, home_id: str) -> dict[str, list[str]]:
    return {f"tag:{tags.MADE_FOR}": [name], f"tag:{tags.HOME}": [home_id]}
