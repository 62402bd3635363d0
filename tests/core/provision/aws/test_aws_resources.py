import pytest

from skytui.model.volume import Volume


async def test_it_finds_and_prices_what_homes_made_in_every_region_and_removes_only_what_it_is_told(user):
    ec2, provider = user.bed.client(), user.provider
    strangers = [ec2.allocate_address()["PublicIp"]]
    ec2.create_volume(AvailabilityZone="us-east-1a", Size=1)
    _, [big] = await user.launch(cluster="big", instance_type="p4d.24xlarge", network_tier="best")
    _, [spot] = await user.launch(cluster="theirs", home_id="other", region="us-west-2", use_spot=True)
    _, [idle] = await user.launch(cluster="idle")
    await provider.stop([idle], "a test")
    volume = Volume(id="data-1", name="data", type="aws-ebs", cloud="aws", region="us-west-2", size_gb=730)
    await provider.create_volume(volume, user.reporter)
    marks = [{"Key": key, "Value": "loose"} for key in ("skytui-home", "skytui-cluster", "skytui-cluster-id")]
    user.bed.lag = 0
    tagged = [{"ResourceType": "volume", "Tags": marks}]
    ec2.create_volume(AvailabilityZone="us-east-1a", Size=73, VolumeType="gp2", TagSpecifications=tagged)

    listing = await provider.list_resources()
    assert not listing.problems
    assert {(each.kind, each.cluster, each.home_id, each.region): each.hourly for each in listing.resources} == {
        ("machine", "big", "home", "us-east-1"): pytest.approx(big.price - 0.005),
        ("address", "big", "home", "us-east-1"): 0.005,
        ("machine", "idle", "home", "us-east-1"): pytest.approx(idle.stopped_price),
        ("disk", "loose", "loose", "us-east-1"): pytest.approx(0.01),
        ("machine", "theirs", "other", "us-west-2"): pytest.approx(spot.price),
        ("volume", "", "home", "us-west-2"): pytest.approx(0.08),
    }

    user.bed.refuse("DescribeVolumes", "UnauthorizedOperation", 403, region="us-west-2")
    partial = await provider.list_resources()
    assert [problem.partition(":")[0] for problem in partial.problems] == ["aws/us-west-2"]
    assert len(partial.resources) == 4

    for resource in 2 * sorted(listing.resources, key=lambda each: each.kind):
        await provider.delete_resource(resource)
    assert not (await provider.list_resources()).resources
    assert user.bed.leftovers() == strangers
    assert len(ec2.describe_volumes()["Volumes"]) == 1
