import pytest

from core.provision.aws import offers
from skytui.model.errors import BadCredentials, Scope
from skytui.model.resources import Accelerator
from tests.fakes.cloud import Fault


@pytest.fixture(autouse=True)
def patient_plans(monkeypatch):
    """On a busy machine a plan would go on without the account's zones."""
    monkeypatch.setattr(offers, "_ZONES_TIMEOUT", 120)


async def places(user, **wanted):
    return [offer.infra.removeprefix("aws/") for offer in (await user.quote(**wanted)).offers]


async def why_not(user, **wanted):
    quote = await user.quote(**wanted)
    assert not quote.offers
    return "; ".join(f"{each.infra}: {each.reason}" for each in quote.ruled_out)


async def test_zones_get_the_accounts_names_and_regions_that_it_has_not_enabled_are_left_out(user):
    assert await places(user) == ["us-east-1/us-east-1b", "us-east-1/us-east-1a", "us-west-2/us-west-2a"]
    calls = len(user.bed.calls)
    assert await places(user, zone="us-east-1a") == await places(user, zone="use1-az6") == ["us-east-1/us-east-1a"]
    assert await why_not(user, region="ap-east-1") == "aws/ap-east-1: your account has not enabled this region"
    assert "no zone us-east-1z; it has us-east-1a, us-east-1b" in await why_not(user, zone="us-east-1z")
    assert "no zone us-east-1a" in await why_not(user, region="us-west-2", zone="us-east-1a")
    assert "us-east-1c; nearest: us-east-1a, us-east-1b" in await why_not(user, zone="us-east-1c")
    assert len(user.bed.calls) == calls, "only the first plan asks"

    offers._zone_cache.clear()  # The next engine starts with no cache.
    assert len(await places(user)) == 3
    assert user.bed.calls[calls:] == ["GetCallerIdentity"]


async def test_without_working_credentials_zones_keep_their_ids_until_a_check_succeeds(user):
    user.bed.faults = {Fault.EXPIRED}
    assert await places(user, region="us-east-1") == ["us-east-1/use1-az1", "us-east-1/use1-az6"]
    assert await places(user, zone="us-east-1a") == ["us-east-1/us-east-1a"]
    assert user.bed.calls == ["GetCallerIdentity"]
    by_id, closed = await user.order(), await user.order(region="ap-east-1")
    user.bed.faults = set()
    with pytest.raises(BadCredentials, match="has not enabled ap-east-1") as refused:
        await user.create(closed)
    assert refused.value.scope is Scope.REGION
    await user.down(closed)
    assert (await user.create(by_id))[0].zone == "us-east-1b"
    await user.provider.check(None)
    assert len(await places(user)) == 3


async def test_a_denied_region_is_left_out_and_one_that_does_not_answer_is_kept(user):
    user.bed.refuse("DescribeAvailabilityZones", "UnauthorizedOperation", 403, region="us-east-1")
    user.bed.refuse("DescribeAvailabilityZones", "Unavailable", 503, times=3, region="us-west-2")
    assert await places(user) == ["us-west-2/usw2-az2"]
    assert "a policy of your account forbids" in await why_not(user, region="us-east-1")


async def test_what_the_config_or_the_task_cannot_have_is_said_in_the_plan(user):
    user.box.configure(aws={"ssh_proxy_command": {"us-west-2": "ssh -W %h:%p hop"}, "security_group_name": "ours"})
    assert await places(user) == ["us-west-2/us-west-2a"]
    assert "has no command for this region" in await why_not(user, region="us-east-1")
    assert "ubuntu:22.04 is not an AMI id" in await why_not(user, image_id="ubuntu:22.04")
    assert not (await user.quote(accelerator=Accelerator(name="T4"))).warnings
    image, disk = (await user.quote(image_id="skypilot:gpu-ubuntu-2004", disk_tier="best")).warnings
    assert "gpu-ubuntu-2004 is replaced" in image
    assert "$1.82/h" in disk
    with open(user.box.catalog / "aws" / "vms.csv", "a") as prices:
        prices.write("p3.2xlarge,V100,1,8,61,x86_64,3,1,us-west-2,usw2-az2\n")
    assert "no driver for V100" in (await user.quote(accelerator=Accelerator(name="V100"))).warnings[0]


async def test_a_part_of_an_l4_is_offered_only_with_an_ami_since_it_needs_the_grid_driver(user):
    with open(user.box.catalog / "aws" / "vms.csv", "a") as prices:
        prices.write("gr6f.4xlarge,L4,0.5,16,128,x86_64,1,1,us-west-2,usw2-az2\n")
        prices.write("g6.4xlarge,L4,1,16,64,x86_64,1.3,1,us-west-2,usw2-az2\n")
    half = Accelerator(name="L4", count=0.5)
    assert {offer.instance_type for offer in (await user.quote(accelerator=half)).offers} == {"g6.4xlarge"}
    assert (await user.quote(accelerator=half, image_id="ami-1")).offers[0].instance_type == "gr6f.4xlarge"
    assert "GRID driver" in await why_not(user, accelerator=half, instance_type="gr6f.4xlarge")
