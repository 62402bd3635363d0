import asyncio
import itertools

import pytest
from msgspec.structs import replace

from skytui.model.errors import BadRequest, NoCapacity, NoQuota, Transient
from skytui.model.resources import EVERYONE, Accelerator, Resources
from tests.fakes.cloud import Fault
from tests.fakes.lambda_cloud.account import refusal
from tests.support.clouds import becomes, launch_log

H100 = Accelerator(name="H100")


@pytest.fixture
def cloud():
    return "lambda"


def opened(bed):
    (ruleset,) = bed.account.rulesets.values()
    return [(rule["source_network"], *rule["port_range"]) for rule in ruleset["rules"]]


async def test_offers_have_live_prices_and_regions(dry):
    dry.bed.stock["gpu_1x_h100_pcie"], dry.bed.cents["gpu_1x_h100_pcie"] = ["us-west-1", "us-south-1"], 199
    assert await dry.places(accelerator=H100, max_hourly_cost=2) == [
        ("lambda/us-west-1", 1.99),
    ]
    (unlisted,) = (await dry.quote(accelerator=H100, region="us-south-1")).offers
    assert unlisted.note == "no firewall"
    assert "in stock in us-west-1" in await dry.objections(accelerator=H100, region="us-east-1")
    assert "$1.99/h" in await dry.objections(accelerator=H100, max_hourly_cost=1)
    assert "no spot" in await dry.objections(use_spot=True)


async def test_the_region_without_a_firewall_is_offered_only_when_named(dry):
    dry.bed.stock["gpu_1x_h100_pcie"] = ["us-south-1"]
    assert "used only when named: --infra lambda/us-south-1" in await dry.objections(accelerator=H100)


async def test_launches_take_turns_across_clusters_and_share_one_key(dry):
    bed = dry.bed
    bed.box.configure(**{"lambda": {"launch_interval": 0.3}})
    bed.launch_interval, bed.faults = 0.3, {Fault.SOLD_OUT}
    orders = [await dry.order() for _ in range(3)]
    errors = await asyncio.gather(*map(dry.create, orders), return_exceptions=True)
    assert [type(error) for error in errors] == [NoCapacity] * 3
    assert bed.calls.count("launch") == 3, "none was throttled"
    assert all(later - earlier >= 0.3 for earlier, later in itertools.pairwise(bed.account.launches))
    assert len(bed.account.keys) == 1

    bed.refusals["launch"] = [refusal(429, "global/rate-limited", "Someone else was first.", documented=False)]
    with pytest.raises(NoCapacity):
        await dry.create(orders[0])
    assert (bed.calls.count("launch"), dry.recorded) == (5, ())


async def test_images_labels_and_quotas(dry):
    bed, labels = dry.bed, {"team": "vision", "Cost_Centre": "7"}
    bed.faults = {Fault.SOLD_OUT}
    assert "Cost_Centre" in (await dry.quote(labels=labels)).warnings[0]
    for image in ("ubuntu-24-04", "image-us-east-1"):
        with pytest.raises(NoCapacity):
            await dry.create(await dry.order(image_id=image, labels=labels))
    assert [sent["image"] for sent in bed.sent("launch")] == [{"family": "ubuntu-24-04"}, {"id": "image-us-east-1"}]
    assert {"key": "team", "value": "vision"} in bed.sent("launch")[0]["tags"]
    with pytest.raises(BadRequest, match="families there are ubuntu-24-04"):
        await dry.create(await dry.order(image_id="ubuntu"))

    bed.refusals["create_ruleset"] = [refusal(400, "global/quota-exceeded", "Quota exceeded.")] * 2
    with pytest.raises(NoQuota):
        await dry.create(replace(await dry.order(ports=("80",)), allow_from=(EVERYONE,)))
    with pytest.raises(NoCapacity):
        await dry.create(await dry.order())
    assert "firewall_rulesets" not in bed.sent("launch")[-1]


async def test_a_slow_boot_is_waited_for_after_a_conflict_over_its_ruleset(dry):
    bed = dry.bed
    bed.box.configure(provision={"provider_timeout": 0.4})
    bed.refusals["create_ruleset"] = [refusal(409, "global/internal-error", "Try again.")]
    bed.boot_time = 0.75
    (machine,) = await dry.create(await dry.order())
    (sent,) = bed.sent("launch")
    assert sent["firewall_rulesets"] == [{"id": each} for each in bed.account.rulesets] != []
    assert "APT::Periodic::Enable" in sent["user_data"]
    bed.account.instances[machine.provider_id].vm.is_on = False
    assert "unhealthy" in (await dry.provider().list([machine]))[0].reason

    bed.box.configure(provision={"provider_timeout": 0.1})
    bed.boot_time = 3600
    with pytest.raises(Transient, match=r"to boot after 0\.2 s"):
        await dry.create(await dry.order())


def test_two_nodes_with_ports_of_their_own_until_they_are_preempted(sky):
    bed, box = sky.open("lambda"), sky.box
    bed.account.rules[0]["source_network"] = "192.0.2.0/24"
    box.launch("a", "lambda", Resources(ports=("8000-8010",)), num_nodes=2, run="echo rank $SKYPILOT_NODE_RANK")
    assert all(f"rank {rank}".encode() in box.output("a") for rank in (0, 1))
    assert opened(bed) == [("192.0.2.0/24", 22, 22), ("10.77.0.254/32", 8000, 8010)]
    assert all(
        sent["firewall_rulesets"] == [{"id": each} for each in bed.account.rulesets] for sent in bed.sent("launch")
    )
    bed.account.rules.append(bed.account.rules[0] | {"source_network": EVERYONE, "port_range": [9000, 9001]})
    box.launch("a", "lambda", Resources(ports=("9000",)), num_nodes=2)
    assert "own firewall rules also let 0.0.0.0/0 reach" in launch_log(box, "a")
    assert set(opened(bed)) == {
        ("192.0.2.0/24", 22, 22),
        *(("10.77.0.254/32", *ends) for ends in ((8000, 8010), (9000, 9000))),
    }

    bed.rotate_key()
    with bed.lock:
        for instance in bed.machines():
            bed.account.end(instance, "preempted")
    becomes(box, "a", "TERMINATED", "preempted")
    assert not bed.leftovers()
