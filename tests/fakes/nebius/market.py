"""Nebius's spot market, with one SKU: the H100 in eu-north1."""

import time
from datetime import UTC, datetime

from nebius.api.nebius.billing import v1alpha1 as market

from tests.fakes.nebius.rules import require

_STEP = 900
_SKU = {
    "sku_id": "sku-e00h100",
    "region": "eu-north1",
    "compute_instance": market.SpotPriceComputeInstance(platform="gpu-h100-sxm"),
}


class Market:
    def __init__(self):
        self.changes = [(0, 1.25)]  # Each is a time, and the price of a GPU from then on.

    def answer(self, call, request):
        if call == "SpotPrice.List":
            at, price = self.changes[-1]
            value = market.SpotPriceValue(value=f"{price:.2f}", currency="usd", unit_title="GPU hour")
            current = market.SpotPrice(**_SKU, price=value, effective_time=datetime.fromtimestamp(at, UTC))
            return market.ListSpotPricesResponse(items=[current])
        start, end = (each.timestamp() for each in (request.filters.start_time, request.filters.end_time))
        require(start > time.time() - 30 * 86400, "start_time must be within the last 30 days")
        require(end - start <= 7 * 86400, "MINUTE_15 is allowed for up to 7 days")
        back = {"METHOD_FIRST_PRICE": _STEP, "METHOD_LAST_PRICE": 0.001}[request.aggregation.method.name]
        points = [
            market.SpotPricePoint(timestamp=datetime.fromtimestamp(at, UTC), value=f"{self._price(at - back):.2f}")
            for at in range((int(start) // _STEP + 2) * _STEP, int(end) + 1, _STEP)  # It gives only whole steps.
        ]
        return market.ListSpotPriceSeriesResponse(items=[market.SpotPriceSeries(**_SKU, points=points)])

    def _price(self, at):
        return [price for since, price in self.changes if since <= at][-1]
