import asyncio

import pytest
from msgspec.structs import replace

from core.provision.base.errors import Throttled, TooExpensive
from core.provision.contract import RegistryLogin
from skytui.model.errors import BadRequest, NoCapacity, Transient
from skytui.model.task import VolumeMount
from skytui.model.volume import Volume, VolumeStatus
from tests.fakes import openapi
from tests.fakes.cloud import Dropped, Fault
from tests.fakes.rest_cloud import Refusal

VOLUMES = {
    "lambda": {"type": "lambda-filesystem", "region": "us-west-1"},
    "runpod": {"type": "runpod-network-volume", "region": "RO", "zone": "EU-RO-1", "size_gb": 10},
}


@pytest.fixture(params=["lambda", "runpod"])
def cloud(request):
    return request.param


def volume(cloud, **fields):
    return Volume(**{"id": "data-1", "name": "data", "cloud": cloud} | VOLUMES[cloud] | fields)


async def test_a_price_that_has_risen_past_the_ceiling_since_the_plan_rents_nothing(dry, cloud):
    order = await dry.order()
    if cloud == "lambda":
        dry.bed.cents[order.offer.instance_type] = 1000
    else:
        dry.bed.prices = dict.fromkeys(dry.bed.prices, 10)
    with pytest.raises(TooExpensive):
        await dry.create(replace(order, max_price=2 * order.offer.total_price))
    assert dry.bed.create_call not in dry.bed.calls


def test_the_simulator_is_held_to_the_vendors_contract(dry):
    bed, contract = dry.bed, dry.bed.contract
    if not contract:
        pytest.skip("the simulators run unchecked without the vendors' OpenAPI files; set SKYTUI_TEST_DATA")
    path = bed.prefix + next(route.split()[1] for route, call in bed.routes.items() if call == bed.create_call)
    faults = " ".join(contract.request_faults("POST", path, {"dry": "1"}, {"name": 7, "quantity": 2}))
    assert all(word in faults for word in ("dry", "$.name", "quantity"))
    assert contract.reply_faults("POST", path, 400, {"oops": True})


def test_in_ci_a_data_folder_without_the_vendors_contract_is_a_failure(tmp_path, monkeypatch):
    monkeypatch.setenv("CI", "true")
    monkeypatch.setattr(openapi, "DATA", tmp_path / "absent")
    assert openapi.contract("one.json") is None
    monkeypatch.setattr(openapi, "DATA", tmp_path)
    with pytest.raises(FileNotFoundError, match="unchecked"):
        openapi.contract("other.json")


async def test_an_unanswered_create_is_awaited_while_listings_lag(direct):
    bed, order = direct.bed, await direct.order()
    bed.box.configure(provision={"settle_time": 60})
    bed.faults, bed.lag = {Fault.CREATE_UNANSWERED}, 1000
    with pytest.raises(Transient):
        await direct.create(order)

    def catch_up(moment, name):
        if bed.calls.count(bed.list_call) >= 3:
            bed.lag = 0

    bed.on_call = catch_up
    (machine,) = await direct.create(order, direct.recorded)
    assert list(bed.machines()) == [machine.provider_id]
    assert len(bed.sent(bed.create_call)) == 1


async def test_a_teardown_keeps_listing_and_ends_a_machine_that_was_too_new_to_be_listed(direct):
    bed, order = direct.bed, await direct.order()
    bed.box.configure(provision={"settle_time": 60, "provider_timeout": 20})
    bed.faults, bed.lag = {Fault.CREATE_UNANSWERED}, 1000
    with pytest.raises(Transient):
        await direct.create(order, registry=RegistryLogin("registry.example", "me", "hush"))
    bed.calls.clear()

    def catch_up(moment, name):
        if bed.calls.count(bed.list_call) >= 3:
            bed.lag = 0

    bed.on_call = catch_up
    await direct.provider().terminate(order, direct.recorded, direct)
    assert not (bed.machines() or bed.leftovers() or direct.notes)


async def test_what_is_free_and_stays_in_use_does_not_fail_a_teardown(direct):
    bed, order = direct.bed, await direct.order()
    bed.box.configure(provision={"settle_time": 0})
    bed.faults, bed.lag = {Fault.CREATE_UNANSWERED}, 1000
    with pytest.raises(Transient):
        await direct.create(order, registry=RegistryLogin("registry.example", "me", "hush"))
    await direct.provider().terminate(order, (), direct)
    assert "is in other use, and stays" in direct.notes[-1]


async def test_a_machine_that_arrives_after_the_settling_time_is_terminated(direct):
    bed, order = direct.bed, await direct.order()
    bed.box.configure(provision={"settle_time": 0})
    bed.faults, bed.lag = {Fault.CREATE_UNANSWERED}, 1000
    with pytest.raises(Transient):
        await direct.create(order)
    (late,) = bed.machines()

    def arrive(moment, name):
        if name == bed.create_call:
            bed.lag = 0

    bed.on_call = arrive
    (machine,) = await direct.create(order, direct.recorded)
    assert list(bed.machines()) == [machine.provider_id] != [late]


async def test_only_a_create_that_may_have_happened_stays_recorded(dry):
    bed, order = dry.bed, await dry.order()
    bed.faults = {Fault.SOLD_OUT}
    with pytest.raises(NoCapacity):
        await dry.create(order)
    assert dry.recorded == ()

    def drop(moment, name):
        if name == bed.create_call:
            raise Dropped

    bed.on_call = drop
    with pytest.raises(Transient):
        await dry.create(order)
    assert [(machine.id, machine.provider_id) for machine in dry.recorded] == [(order.node_id(0), "")]
    assert bed.calls.count(bed.create_call) == 2, "it is never simply sent again"


async def test_what_has_sold_out_since_the_plan_is_not_asked_for_nor_offered_again(dry):
    order = await dry.order()
    for places in dry.bed.stock.values():
        places.clear()
    with pytest.raises(NoCapacity, match="in stock"):
        await dry.create(order)
    assert not dry.bed.sent(dry.bed.create_call)
    assert "sold out" in await dry.objections()
    assert all(each.busy for each in (await dry.quote()).ruled_out)
    (misspelt,) = (await dry.quote(region="nowhere")).ruled_out
    assert "no region nowhere" in misspelt.reason and not misspelt.busy


async def test_plans_ask_once_and_do_without_an_answer_or_a_key(dry):
    bed = dry.bed
    live = await asyncio.gather(*(dry.places() for _ in range(5)))
    assert live[0] and await dry.places() == live[0]
    assert len(bed.calls) == 1
    bed.rotate_key()
    with bed.offline():
        assert await dry.places() == live[0]
    bed.write_key("")
    assert await dry.places() == live[0]
    assert len(bed.calls) == 1


async def test_a_rate_limit_is_waited_out_unless_it_is_too_long(dry):
    def limit(seconds):
        return Refusal(429, {}, documented=False, headers={"Retry-After": str(seconds)})

    dry.bed.refusals[dry.bed.list_call] = [limit(0), limit(3600)]
    with pytest.raises(Throttled):
        await dry.provider().list([])
    assert dry.bed.calls == [dry.bed.list_call] * 2


async def test_a_new_key_of_the_same_account_is_recognised(dry, cloud):
    account = await dry.provider().check(None)
    made = await dry.provider().create_volume(volume(cloud), dry)
    dry.bed.rotate_key()
    assert await dry.provider().check(None) == account
    await dry.provider().delete_volume(made)
    assert await dry.provider().check(None) == account
    dry.bed.switch_account()
    assert await dry.provider().check(None) != account


async def test_volumes_are_made_once_found_without_a_record_and_told_from_the_users_own(dry, cloud):
    provider, account = dry.provider(), dry.bed.account
    if cloud == "lambda":
        theirs = account.add_filesystem("data", "us-east-1")
    else:
        theirs = account.add_volume(name="data", size=20, dataCenter="CA-MTL-1")
    made = await provider.create_volume(volume(cloud), dry)
    assert await provider.create_volume(volume(cloud), dry) == made
    (found,) = (await provider.list_resources()).resources
    assert (found.kind, found.id, found.home_id, found.made_for) == (
        "volume",
        made.provider_id,
        "0123456789ab",
        "data-1",
    )
    await provider.delete_volume(replace(made, provider_id=""))
    assert (await provider.refresh_volume(made)).status is VolumeStatus.NOT_READY

    with pytest.raises(BadRequest, match="named data in"):
        await provider.create_volume(volume(cloud, use_existing=True), dry)
    adopted = await provider.create_volume(volume(cloud, use_existing=True, region=None, zone=None), dry)
    assert (adopted.provider_id, adopted.region) == (theirs["id"], dry.bed.regions[0])


def test_a_volume_pins_its_clusters_and_outlives_them(sky, cloud):
    bed, box, place = sky.open(cloud), sky.box, VOLUMES[cloud]
    infra = "/".join(filter(None, (cloud, place["region"], place.get("zone"))))
    size = ["--size", "10"] if "size_gb" in place else []
    box.run("volumes", "apply", "-y", "-n", "v", "--type", place["type"], "--infra", infra, *size)
    box.launch(
        "a",
        cloud,
        volumes={"/mnt/my data": VolumeMount(name="v")},
        run="cd '/mnt/my data' && mkdir x && echo kept >x/f",
    )
    assert box.ended_job("a").status == "SUCCEEDED"
    assert box.cluster("a").offer.infra == infra
    box.finish(box.client.down("a"))
    box.launch("b", cloud, volumes={"~/part": VolumeMount(name="v", sub_path="x")}, run="cat ~/part/f")
    assert box.output("b") == b"kept\n"
    box.finish(box.client.down("b"))
    with pytest.raises(BadRequest, match=r"at /var/log: .*not empty"):
        box.launch("c", cloud, volumes={"/var/log": VolumeMount(name="v", sub_path="x")})
    box.run("volumes", "delete", "-y", "v")
    assert not (bed.account.filesystems if cloud == "lambda" else bed.account.volumes)
