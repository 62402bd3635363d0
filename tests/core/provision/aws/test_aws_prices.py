"""What a machine on AWS costs besides its instance, and what it may cost."""

import pytest
from msgspec.structs import replace

from core.provision.base.errors import TooExpensive
from skytui.model.resources import Amount


async def test_the_disk_and_the_address_count_against_max_hourly_cost(user):
    small = {"cpus": Amount(value=2), "disk_size": 16000}
    offer = (await user.quote(**small)).offers[0]
    assert (offer.price, round(offer.total_price, 2)) == (0.1, 1.87)
    (refusal,) = (await user.quote(**small, max_hourly_cost=0.5)).ruled_out
    assert "at $1.867, of which $1.77 is for its disk and address" in refusal.reason
    user.box.configure(aws={"use_internal_ips": True})
    assert (await user.quote(**small)).offers[0].total_price == pytest.approx(offer.total_price - 0.005)


async def test_the_disks_that_an_image_brings_are_billed_and_cannot_break_the_ceiling(user):
    user.bed.other_image_disks = [{"deviceName": "/dev/sdf", "ebs": {"volumeSize": 7300, "volumeType": "gp2"}}]
    order = await user.order()
    with pytest.raises(TooExpensive, match=r"would cost \$1.44 an hour, not \$0.44"):
        await user.create(replace(order, max_price=0.88))
    assert not user.bed.sent("RunInstances")
    [machine] = await user.create(replace(order, max_price=2))
    assert machine.price == pytest.approx(order.offer.total_price + 1)


async def test_a_spot_price_cannot_rise_past_the_ceiling(user):
    order = await user.order(use_spot=True)
    await user.create(replace(order, max_price=0.3))
    assert float(user.request["InstanceMarketOptions.SpotOptions.MaxPrice"]) == pytest.approx(0.2585, abs=1e-4)
