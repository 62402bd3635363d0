import asyncio

import pytest
from msgspec.structs import replace

from core.engine.planning import reuse
from core.engine.state.records import Placement
from core.provision.contract import Order, Traits
from skytui.model.cluster import Cluster, Node
from skytui.model.errors import NothingFits, Offline
from skytui.model.requests import LaunchRequest
from skytui.model.resources import Autostop, Resources
from skytui.model.states import ClusterStatus
from tests.support.price_lists import small_list, task_with, write_lists


async def test_only_enabled_clouds_count_and_only_their_lists_are_fetched(planning):
    for cloud in ("gcp", "lambda", "nebius"):
        planning.clouds[cloud].enabled = False
    plan = await planning.plan("accelerators: L4", "allowed_clouds=[aws, gcp, lambda, nebius]")
    assert [offer.instance_type for offer in plan.offers] == ["g6.xlarge"]
    reasons = {each.infra: each.reason for each in plan.ruled_out}
    assert reasons["gcp, lambda, nebius"].startswith("not set up")
    assert reasons["runpod"] == "it is not in allowed_clouds"
    assert planning.fetched() == {"aws"}


async def test_a_named_cloud_needs_no_credentials(planning):
    planning.clouds["gcp"].enabled = False
    assert await planning.order("infra: gcp, accelerators: L4") == ["gcp 0.7"]
    assert (planning.fetched(), [cloud.checks for cloud in planning.clouds.values()]) == ({"gcp"}, [0] * 5)
    plan = await planning.plan("accelerators: L4, ordered: [infra: gcp, infra: aws]")
    assert [offer.cloud for offer in plan.offers] == ["aws", "gcp"]
    assert plan.warnings == ("A launch cannot use gcp yet. There is no key. Make one.",)


async def test_own_hardware_comes_first_within_a_preference(planning):
    planning.clouds["aws"].traits = Traits()
    assert await planning.order("accelerators: L4") == ["aws 0.8", "runpod 0.44", "gcp 0.7"]
    assert await planning.order("accelerators: [T4, L4]") == ["gcp 0.59", "aws 0.8", "runpod 0.44", "gcp 0.7"]
    assert await planning.order("accelerators: {T4, L4}") == ["aws 0.8", "runpod 0.44", "gcp 0.59", "gcp 0.7"]


async def test_a_provider_that_hangs_holds_nobody_up(planning):
    gcp = planning.clouds["gcp"]
    gcp.answering.clear()
    while (plan := await planning.plan("accelerators: L4", first=6)).pending != ("gcp",):
        assert "gcp" in plan.pending
    assert ([offer.cloud for offer in plan.offers], plan.warnings) == (["runpod", "aws"], ())
    assert not (await planning.plan("accelerators: T4", first=6)).offers
    assert gcp.checks == 1

    plan = await planning.plan("accelerators: L4", "provision.plan_timeout=0.01")
    assert plan.offers
    assert "gcp" in plan.pending
    assert "(provision.plan_timeout)" in plan.warnings[0]

    only_there = asyncio.create_task(planning.order("accelerators: T4", "provision.plan_timeout=0.01"))
    assert not (await asyncio.wait([only_there], timeout=0.2))[0]
    gcp.answering.set()
    assert await only_there == ["gcp 0.59"]


async def test_timers(planning):
    aws, spot = planning.clouds["aws"], "infra: aws, use_spot: true, autostop: 5"
    assert "spot machines cannot be stopped" in (await planning.plan(spot)).ruled_out[0].reason
    assert (await planning.plan(spot, autostop=Autostop(down=True))).offers
    aws.traits = replace(aws.traits, spot_stops=True, autodown_by="engine")
    plan = await planning.plan(spot)
    assert plan.offers
    assert not plan.warnings
    plan = await planning.plan(spot, autostop=Autostop(down=True))
    assert "only the engine enforces autodown" in plan.warnings[0]


async def test_a_map_of_images_confines_the_regions(planning):
    assert await planning.order("infra: aws, image_id: {eu-west-1: ami-1}") == ["aws 0.45"]
    plan = await planning.plan("infra: aws, accelerators: L4, image_id: {eu-west-1: ami-1}")
    assert "images only for eu-west-1" in plan.ruled_out[0].reason


async def test_a_plan_tells_the_age_of_a_list_or_that_there_is_none(planning):
    await planning.plan("infra: aws")
    write_lists(planning.folder, {"aws": "", "gcp": ""})
    plan = await planning.plan("accelerators: L4")
    assert [offer.cloud for offer in plan.offers] == ["runpod", "aws"]
    assert plan.warnings[0].endswith("old. The price list of aws is empty.")
    assert any(each.reason.startswith("The price list of gcp is empty") for each in plan.ruled_out)


async def test_a_long_plan_is_abridged_to_instance_types(planning):
    plan = (await planning.plan("max_hourly_cost: 9")).abridged(4)
    assert [(offer.cloud, offer.note) for offer in plan.offers] == [
        *(("nebius", ""), ("runpod", ""), ("gcp", ""), ("aws", "+2 places"))
    ]
    assert plan.more == 4


@pytest.mark.parametrize(
    ("resources", "reason"),
    [
        ("", None),
        ("infra: aws/US-EAST-1, instance_type: g6.xlarge, image_id: {us-east-1: ami-1}, max_hourly_cost: 1", None),
        ("infra: aws/us-west-2", "it is on aws/us-east-1"),
        ("instance_type: g6.2xlarge", "its instance type is g6.xlarge, not g6.2xlarge"),
        ("use_spot: true", "its machines are not spot"),
        ("image_id: ami-2", "it was launched with the image ami-1, not ami-2"),
        ("image_id: 'docker:ubuntu'", "not ubuntu"),
        ("local_disk: nvme", "not launched with `local_disk"),
        ("max_hourly_cost: 0.5", "a node costs $0.80"),
    ],
)
def test_a_cluster_has_to_be_what_the_task_names(resources, reason):
    cluster = cluster_of("g6.xlarge")
    found = reuse.objection(cluster, Resources(image_id="ami-1"), task_with(resources).resources[0], 1, Traits())
    assert reason in found if reason else found is None


def cluster_of(instance_type):
    offer = small_list("aws").lookup(instance_type, "us-east-1")
    node = Node(id="c-0", rank=0, address="", internal_address="", shape=offer.shape)
    times = {"created_at": 0, "status_at": 0}
    return Cluster(id="1", name="c", owner="me", status=ClusterStatus.UP, offer=offer, nodes=(node,), **times)


def test_a_job_gets_the_gpus_that_its_cluster_was_rented_for(planning):
    def gpus(instance_type, resources):
        cluster, task = cluster_of(instance_type), task_with(resources)
        names = dict.fromkeys(("name", "cluster_id", "cluster", "home_id", "owner"), "c")
        order = Order(offer=cluster.offer, resources=task.resources[-1], num_nodes=1, **names)
        planning.engine.clusters.placements[cluster.id] = Placement(caller=planning.caller, order=order)
        return reuse.fit(planning.engine, cluster, LaunchRequest(task=task), planning.caller, mounts=True).demand[
            "gpus"
        ]

    assert gpus("g6.48xlarge", "accelerators: ['L4:4', 'L4:8']") == 8
    assert gpus("g6.48xlarge", "instance_type: g6.48xlarge") == 8
    assert gpus("g6.48xlarge", "cpus: 4") == 0
    assert gpus("gr6f.4xlarge", "instance_type: gr6f.4xlarge") == 0.5
    with pytest.raises(NothingFits, match=r"it has L4:0\.5, not L4:1"):
        gpus("gr6f.4xlarge", "accelerators: L4")


async def test_only_a_provider_that_is_out_of_reach_is_worth_waiting_for(planning):
    async def offers(*_):
        raise Offline("Cannot reach it.")

    planning.clouds["aws"].offers = offers
    plan = await planning.plan("accelerators: X1, any_of: [infra: aws, infra: gcp]")
    assert [(each.infra, each.busy) for each in plan.ruled_out] == [("aws", True), ("gcp", False)]
