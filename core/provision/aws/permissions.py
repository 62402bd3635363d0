"""Finds out by dry runs which of a launch's calls the account's policy forbids."""

import contextlib
from typing import Any

from core.provision.aws import images
from core.provision.aws.api import Api, tagging
from core.provision.aws.refusals import is_forbidden
from core.provision.base import tags
from core.remote.concurrency import each
from skytui.model.errors import ProviderError
from skytui.task.images import Images

_LISTINGS = (
    *("ec2:DescribeAvailabilityZones", "ec2:DescribeInstanceTypes", "ec2:DescribeImages", "ec2:DescribeVpcs"),
    *("ec2:DescribeSubnets", "ec2:DescribeRouteTables", "ec2:DescribeSecurityGroups", "ec2:DescribeInstances"),
    *("ec2:DescribeAddresses", "ec2:DescribePlacementGroups"),
)
_HARDWARE = {"InstanceType": "m6i.large", "ProcessorInfo": {"SupportedArchitectures": ["x86_64"]}}


async def missing(api: Api) -> list[str]:
    """Calls that change an instance are left out, since a dry run of them needs one that exists."""
    trials = [_forbidden(api, action) for action in _LISTINGS]
    if not api.context.settings.aws.security_group_name:
        trials.append(_forbidden(api, "ec2:CreateSecurityGroup", GroupName="skytui-check", Description="A dry run"))
    return sorted(filter(None, await each([*trials, _forbidden_in_launch(api)])))


async def _forbidden_in_launch(api: Api) -> str:
    with contextlib.suppress(ProviderError):
        image = await images.choose(api, Images(None, None), _HARDWARE, efa=False)
        request = {
            "ImageId": image,
            "InstanceType": _HARDWARE["InstanceType"],
            "MinCount": 1,
            "MaxCount": 1,
            "MetadataOptions": {"HttpTokens": "required"},  # Many policies insist on it.
        }
        marked = tagging(api.context.settings.aws.labels | {tags.HOME: api.context.home_id}, "instance")
        if await _forbidden(api, "ec2:RunInstances", **request, TagSpecifications=marked):
            return await _forbidden(api, "ec2:RunInstances", **request) or "ec2:CreateTags"
    return ""


async def _forbidden(api: Api, action: str, **parameters: Any) -> str:
    """Return the action if it is forbidden. A dry run that is allowed ends in an error too."""
    try:
        await api.call(action, repeatable=False, DryRun=True, **parameters)
    except ProviderError as error:
        return action if is_forbidden(error) else ""
    return ""
