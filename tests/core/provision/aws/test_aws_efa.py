import pytest

from core.provision.aws.network import efa_interface_kinds
from skytui.model.errors import NoQuota, Transient
from tests.fakes.cloud import Dropped

P4D = {"instance_type": "p4d.24xlarge", "network_tier": "best"}


def cards(request):
    keys = ("NetworkCardIndex", "DeviceIndex", "InterfaceType")
    count = sum(key.endswith(".DeviceIndex") for key in request)
    return [" ".join(request.get(f"NetworkInterface.{n}.{key}", "-") for key in keys) for n in range(1, count + 1)]


async def test_several_cards_get_a_placement_group_rules_and_elastic_ips_that_last_and_then_go(user):
    order, machines = await user.launch(nodes=2, **P4D)
    assert cards(user.request) == ["0 0 efa", "1 1 efa-only", "2 1 efa-only", "3 1 efa-only"]
    [group] = user.bed.sent("CreatePlacementGroup")
    assert (group["Strategy"], group["GroupName"]) == ("cluster", user.request["Placement.GroupName"])
    own = user.request["NetworkInterface.4.SecurityGroupId.1"]
    for direction in ("Ingress", "Egress"):
        rules = user.bed.sent(f"AuthorizeSecurityGroup{direction}")
        pairs = [(rule["IpPermissions.1.IpProtocol"], rule.get("IpPermissions.1.Groups.1.GroupId")) for rule in rules]
        assert ("-1", own) in pairs
    addresses = {address["PublicIp"] for address in user.bed.client().describe_addresses()["Addresses"]}
    assert {machine.ssh.host for machine in machines} == addresses
    assert await user.create(order) == machines
    await user.provider.stop(machines, "a test")
    assert await user.provider.start(order, machines, user.reporter) == list(machines)
    await user.down(order, machines)
    assert not user.bed.leftovers()


async def test_one_card_or_internal_addresses_need_no_elastic_ip_and_no_efa_is_a_warning(user):
    await user.launch(instance_type="g5.8xlarge", network_tier="best")
    assert cards(user.request) == ["0 0 efa"]
    await user.launch(network_tier="best")
    assert cards(user.request) == ["- 0 -"]
    assert "has no EFA" in user.reporter.notes[0]
    user.box.configure(aws={"use_internal_ips": True})
    await user.launch(**P4D)
    assert not user.bed.sent("AllocateAddress")
    first_has_none = {"EfaSupported": True, "MaximumNetworkCards": 3, "EfaInfo": {"MaximumEfaInterfaces": 2}}
    assert efa_interface_kinds({"NetworkInfo": first_has_none}) == ["interface", "efa-only", "efa-only"]


async def test_addresses_run_out_before_anything_is_rented_and_none_is_left_over(user):
    order = await user.order(nodes=6, **P4D)
    with pytest.raises(NoQuota, match="AddressLimitExceeded"):
        await user.create(order)
    await user.down(order)
    assert not user.bed.sent("RunInstances")
    assert not user.bed.leftovers()

    def lose_the_answer(moment, name):
        if (moment, name) == ("after", "AllocateAddress"):
            user.bed.on_call = lambda moment, name: None
            raise Dropped

    user.bed.on_call, user.bed.lag = lose_the_answer, 0.5
    order = await user.order(**P4D)
    with pytest.raises(Transient):
        await user.create(order)
    [machine] = await user.create(order)
    assert [each["PublicIp"] for each in user.bed.client().describe_addresses()["Addresses"]] == [machine.ssh.host]
