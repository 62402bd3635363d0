"""An account in which people do other things too."""

import base64

import pytest

from skytui.model.errors import BadRequest, NoCapacity, NoQuota, ProviderError, Scope
from skytui.model.volume import Volume
from tests.fakes.cloud import Fault
from tests.support.waiting import until


async def test_down_spares_a_copy_of_a_node_and_does_not_wait_for_the_group_that_the_copy_uses(user):
    user.box.configure(provision={"settle_time": 0.5, "provider_timeout": 5})
    order, machines = await user.launch()
    ec2, sent = user.bed.client(), user.request
    [node] = ec2.describe_instances()["Reservations"][0]["Instances"]
    network = {"DeviceIndex": 0, "SubnetId": node["SubnetId"], "Groups": [sent["NetworkInterface.1.SecurityGroupId.1"]]}
    [copy] = ec2.run_instances(
        **{key: sent[key] for key in ("ImageId", "InstanceType")} | {"MinCount": 1, "MaxCount": 1},
        UserData=base64.b64decode(sent["UserData"]).decode(),
        BlockDeviceMappings=[{"DeviceName": "/dev/sda1", "Ebs": {"VolumeSize": 8, "DeleteOnTermination": True}}],
        NetworkInterfaces=[network],
        TagSpecifications=[{"ResourceType": "instance", "Tags": node["Tags"]}],
    )["Instances"]
    await user.down(order, machines)
    assert list(user.bed.machines()) == [copy["InstanceId"]]
    assert f"skytui-{order.name} in us-east-1 is in other use" in user.reporter.notes[-1]


async def test_deleting_a_volume_spares_one_that_was_restored_from_its_backup(user):
    wanted = Volume(id="data-1", name="data", type="aws-ebs", cloud="aws", region="us-east-1", size_gb=1)
    volume, ec2 = await user.provider.create_volume(wanted, user.reporter), user.bed.client()
    marked = [{"ResourceType": "volume", "Tags": ec2.describe_volumes()["Volumes"][0]["Tags"]}]
    backup = ec2.create_snapshot(VolumeId=volume.provider_id)["SnapshotId"]
    made = ec2.create_volume(AvailabilityZone=volume.zone, SnapshotId=backup, TagSpecifications=marked)
    until(lambda: len(ec2.describe_volumes()["Volumes"]) == 2)
    for known in (volume, wanted):
        await user.provider.delete_volume(known)
        assert [disk["VolumeId"] for disk in ec2.describe_volumes()["Volumes"]] == [made["VolumeId"]]


async def test_all_the_disks_of_an_image_go_with_the_machine(user):
    kept = {"deviceName": "/dev/sdf", "ebs": {"volumeSize": 500, "deleteOnTermination": "false"}}
    user.bed.other_image_disks = [kept, {"deviceName": "/dev/sdb", "virtualName": "ephemeral0"}]
    await user.launch()
    others = {key.split(".", 2)[2]: value for key, value in user.request.items() if "Mapping.2" in key}
    assert others == {"DeviceName": "/dev/sdf", "Ebs.DeleteOnTermination": "true", "Ebs.Encrypted": "true"}
    assert "BlockDeviceMapping.3.DeviceName" not in user.request


async def test_a_route_to_the_gateway_for_ipv6_alone_is_no_way_in(user):
    ec2 = user.bed.client()
    await user.quote()
    [table] = ec2.describe_route_tables()["RouteTables"]
    [gateway] = (route["GatewayId"] for route in table["Routes"] if route["GatewayId"] != "local")
    ec2.delete_route(RouteTableId=table["RouteTableId"], DestinationCidrBlock="0.0.0.0/0")
    ec2.create_route(RouteTableId=table["RouteTableId"], DestinationIpv6CidrBlock="::/0", GatewayId=gateway)
    with pytest.raises(BadRequest, match="reaches an internet gateway"):
        await user.launch()


async def test_a_refused_request_that_is_replayed_with_another_config_is_given_up(user):
    user.box.configure(provision={"settle_time": 0.2, "provider_timeout": 5})
    order, records = await user.order(), []
    user.bed.faults, user.reporter.record = {Fault.SOLD_OUT}, records.append
    with pytest.raises(NoCapacity):
        await user.create(order)
    user.box.configure(provision={"settle_time": 0.2, "provider_timeout": 5}, aws={"labels": {"added": "since"}})
    with pytest.raises(ProviderError, match="has no instances from it"):
        await user.provider.create(order, records[0], user.reporter)


async def test_the_first_refusals_of_a_new_account_name_their_fix(user):
    free_plan = "The specified instance type is not eligible for Free Tier."
    for code, message, kind, scope, fix in [
        ("InvalidParameterCombination", free_plan, NoQuota, Scope.PROVIDER, "free plan"),
        ("AuthFailure.ServiceLinkedRoleCreationNotPermitted", "No.", BadRequest, Scope.FAMILY, "service-linked-role"),
    ]:
        user.bed.refuse("RunInstances", code, message=message)
        with pytest.raises(kind, match=fix) as refused:
            await user.launch()
        assert refused.value.scope is scope
