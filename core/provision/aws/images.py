"""Which image a machine boots: the task's, or the present one of AWS's or Canonical's for its hardware."""

import re

from core.provision.aws.api import Api, Record
from skytui.model.errors import BadRequest, Scope
from skytui.task.images import Images

_UBUNTU = "/aws/service/canonical/ubuntu/server/{release}/stable/current/{debian_arch}/hvm/{disk}/ami-id"
# It has NVIDIA's driver and container toolkit, Docker, and EFA's driver.
_DEEP_LEARNING = "/aws/service/deeplearning/ami/{arch}/base-oss-nvidia-driver-gpu-ubuntu-{release}/latest/ami-id"
_NEURON = "/aws/service/neuron/dlami/multi-framework/ubuntu-{release}/latest/image_id"
_TAG = re.compile(r"(custom-)?(?P<kind>gpu|cpu|neuron)-ubuntu(?P<variant>-.*)?")


def objection(images: Images) -> str | None:
    if images.machine is None or images.machine.startswith("ami-") or _TAG.fullmatch(images.tag or ""):
        return None
    return f"the image {images.machine} is not an AMI id (ami-...) or a container (docker:...)"


async def choose(api: Api, images: Images, hardware: Record, *, efa: bool) -> str:
    """`hardware` is the instance type's description."""
    if images.machine and images.tag is None:
        return images.machine
    tag = _TAG.fullmatch(images.tag or "")
    kind, variant = (tag["kind"], tag["variant"] or "") if tag else ("", "")
    makers = {gpu.get("Manufacturer") for gpu in hardware.get("GpuInfo", {}).get("Gpus", ())}
    if kind == "neuron" or hardware["InstanceType"].startswith(("inf", "trn")):
        template = _NEURON
    else:
        template = _DEEP_LEARNING if kind == "gpu" or "NVIDIA" in makers or efa or images.container else _UBUNTU
    arm = "arm64" in _architectures(hardware)
    older = bool(re.search("1804|2004|2204", variant))
    name = template.format(
        release="22.04" if older else "24.04",
        disk="ebs-gp2" if older else "ebs-gp3",
        arch="arm64" if arm else "x86_64",
        debian_arch="arm64" if arm else "amd64",
    )
    return str((await api.call("ssm:GetParameter", Name=name))["Parameter"]["Value"])


async def disks_of(api: Api, image_id: str, hardware: Record) -> tuple[str, int, dict[str, Record]]:
    """Its root device, the least size that that can have, and its other EBS disks by device."""
    found = await api.listing("ec2:DescribeImages", "Images", ImageIds=[image_id])
    if not found:
        fix = "An AMI belongs to one region: name that in `infra`, or give `image_id` a map of regions."
        raise BadRequest(f"Your account has no image {image_id} in {api.region}.", fix=fix, scope=Scope.REGION)
    image = found[0]
    if image["Architecture"] not in _architectures(hardware):
        message = f"The image {image_id} is for {image['Architecture']}, which {hardware['InstanceType']} cannot run."
        raise BadRequest(message, fix="Choose another image or `instance_type`.", scope=Scope.FAMILY)
    device = image["RootDeviceName"]
    disks = {mapping["DeviceName"]: mapping["Ebs"] for mapping in image["BlockDeviceMappings"] if "Ebs" in mapping}
    return device, disks.pop(device, {}).get("VolumeSize", 0), disks


def _architectures(hardware: Record) -> list[str]:
    return list(hardware["ProcessorInfo"]["SupportedArchitectures"])
