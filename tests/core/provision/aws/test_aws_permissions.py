"""An account whose policy allows less than the documented one."""

import pytest

from core.provision.aws import creation
from core.provision.aws.api import Api
from core.provision.capabilities import CannotSwitch
from skytui.task.images import Images

# What SkyPilot's minimal policy lacks, or calls optional.
NOT_GRANTED = {"GetParameter", "ModifyInstanceAttribute", "DeleteSecurityGroup"}
NOT_GRANTED |= {"security-group", "network-interface", "volume"}


async def test_skypilots_minimal_policy_is_enough_from_launch_to_down(user):
    user.bed.forbidden = NOT_GRANTED
    assert await user.provider.missing_permissions(None) == []
    order, machines = await user.launch()
    assert await user.create(order) == machines
    with pytest.raises(CannotSwitch, match="ModifyInstanceAttribute") as refused:
        await user.provider.ending_script(order, machines, down=True)
    assert "poweroff" in refused.value.script
    assert user.request["InstanceInitiatedShutdownBehavior"] == "stop"
    await user.down(order, machines)
    assert not user.bed.machines()
    assert "ec2:DeleteSecurityGroup" in user.reporter.notes[-1]


async def test_a_group_that_could_not_be_tagged_is_removed_too(user):
    user.bed.forbidden = {"security-group"}
    await user.down(*await user.launch())
    assert [group["GroupName"] for group in user.bed.client().describe_security_groups()["SecurityGroups"]] == [
        "default"
    ]


async def test_without_ssm_the_same_images_are_found_by_owner_and_name(user):
    api = Api(user.provider._context)

    async def chosen():
        return [
            await creation.choose_image(api, Images(f"skypilot:{kind}-ubuntu-{release}", None), hardware, efa=False)
            for kind in ("cpu", "gpu", "neuron")
            for release in ("2204", "2404")
            for arch in ("x86_64", "arm64")
            for hardware in [{"InstanceType": "m6i.large", "ProcessorInfo": {"SupportedArchitectures": [arch]}}]
        ]

    usual = await chosen()
    user.bed.forbidden = {"GetParameter"}
    assert await chosen() == usual


async def test_a_check_lists_all_that_a_launch_would_be_refused_and_makes_nothing(user):
    user.bed.forbidden = {"DescribeSubnets", "CreateSecurityGroup", "RunInstances"}
    missing = await user.provider.missing_permissions(None)
    assert missing == ["ec2:CreateSecurityGroup", "ec2:DescribeSubnets", "ec2:RunInstances"]
    user.bed.forbidden = {"instance"}
    assert await user.provider.missing_permissions(None) == ["ec2:CreateTags"]
    assert not user.bed.leftovers()
