"""Holds a preemptible VM to its order's price. Without a pricing policy it pays whatever the market asks."""

import contextlib
import math

from nebius.api.nebius.billing import v1 as billing
from nebius.api.nebius.common.v1 import ResourceMetadata

from core.provision import tags
from core.provision.contract import Order, Reporter
from core.provision.nebius.api import Api
from core.provision.nebius.errors import OutOfRange
from core.provision.refusals import Denied, Missing
from skytui.model.offer import ROUNDING


async def create_policy(api: Api, order: Order, project: str, platform: str, reporter: Reporter) -> str | None:
    """Return the policy's id, or None where no policy can lower the price. Policies price only GPUs."""
    offer = order.offer
    if order.max_price is None or not (offer.shape and offer.shape.gpus):
        return None
    per_gpu = math.floor((order.max_price - offer.extras + ROUNDING) / len(offer.shape.gpus) * 1000) / 1000
    request = billing.CreatePricingPolicyRequest(
        metadata=ResourceMetadata(parent_id=project, name=order.name, labels=tags.of_order(order)),
        spec=billing.PricingPolicySpec(
            compute_instance_spec=billing.ComputeInstanceSpec(v1=billing.ComputeInstanceSpecV1(platform=platform)),
            pricing=billing.PricingMethod(max_price_v1=billing.MaxPriceV1(max_price=f"{per_gpu:.3f}")),
        ),
    )
    try:
        return await api.create(api.pricing_policies, request, "a pricing policy", reporter)
    except OutOfRange:  # The limit is at least the listed spot price, so it is above all that Nebius may ask.
        return None


async def remove_policy(api: Api, project: str, order_name: str) -> None:
    with contextlib.suppress(Missing, Denied):  # An account that may not read policies has made none.
        policy = await api.named(api.pricing_policies, project, order_name)
        if policy.metadata.labels.get(tags.MADE_FOR) == order_name:
            await api.delete(api.pricing_policies, billing.DeletePricingPolicyRequest(id=policy.metadata.id))
