"""Which image a machine boots: the task's, or the present one of AWS's or Canonical's for its hardware."""

import re
from typing import NamedTuple

from core.provision.aws.api import Api, Record
from core.provision.aws.refusals import is_forbidden
from skytui.model.errors import BadRequest, ProviderError, Scope
from skytui.task.images import Images


class _Family(NamedTuple):
    parameter: str
    owner: str
    name: str


_UBUNTU = _Family(
    "/aws/service/canonical/ubuntu/server/{release}/stable/current/{debian_arch}/hvm/{disk}/ami-id",
    "099720109477",
    "ubuntu/images/hvm-ssd*/ubuntu-*-{release}-{debian_arch}-server-*",
)
# It has NVIDIA's driver and container toolkit, Docker, and EFA's driver.
_DEEP_LEARNING = _Family(
    "/aws/service/deeplearning/ami/{arch}/base-oss-nvidia-driver-gpu-ubuntu-{release}/latest/ami-id",
    "amazon",
    "Deep Learning {arm}Base OSS Nvidia Driver GPU AMI (Ubuntu {release}) *",
)
_NEURON = _Family(
    "/aws/service/neuron/dlami/multi-framework/ubuntu-{release}/latest/image_id",
    "amazon",
    "Deep Learning AMI Neuron (Ubuntu {release}) *",
)
# Every login to the Deep Learning image reads dlami.sh, which puts the system's cuDNN and cuBLAS before those of
# PyTorch's wheels. A mix of the two fails at the first convolution.
_WITHOUT_CUDA = r"""
# Added by skytui: wheels bring CUDA libraries of their own.
LD_LIBRARY_PATH=$(printf %s "${LD_LIBRARY_PATH-}" | tr : '\n' | sed '\,^/usr/local/cuda,d; /^$/d' | paste -sd: -)
"""
_APPEND_ONCE = '[ ! -e "$0" ] || grep -q skytui "$0" || printf %s "$1" >>"$0"'
HIDE_SYSTEM_CUDA = ["sh", "-c", _APPEND_ONCE, "/etc/profile.d/dlami.sh", _WITHOUT_CUDA]
_TAG = re.compile(r"(custom-)?(?P<kind>gpu|cpu|neuron)-ubuntu(?P<variant>-.*)?")


def objection(images: Images) -> str | None:
    if images.machine is None or images.machine.startswith("ami-") or _TAG.fullmatch(images.tag or ""):
        return None
    return f"the image {images.machine} is not an AMI id (ami-...) or a container (docker:...)"


def is_default(images: Images) -> bool:
    return not images.machine or images.tag is not None


async def choose(api: Api, images: Images, hardware: Record, *, efa: bool) -> str:
    """`hardware` is the instance type's description."""
    if images.machine and images.tag is None:
        return images.machine
    tag = _TAG.fullmatch(images.tag or "")
    kind, variant = (tag["kind"], tag["variant"] or "") if tag else ("", "")
    makers = {gpu.get("Manufacturer") for gpu in hardware.get("GpuInfo", {}).get("Gpus", ())}
    if kind == "neuron" or hardware["InstanceType"].startswith(("inf", "trn")):
        family = _NEURON
    else:
        family = _DEEP_LEARNING if kind == "gpu" or "NVIDIA" in makers or efa or images.container else _UBUNTU
    arm = "arm64" in _architectures(hardware)
    older = bool(re.search("1804|2004|2204", variant))
    words = {
        "release": "22.04" if older else "24.04",
        "disk": "ebs-gp2" if older else "ebs-gp3",
        "arch": "arm64" if arm else "x86_64",
        "debian_arch": "arm64" if arm else "amd64",
        "arm": "ARM64 " if arm else "",
    }
    try:
        return str((await api.call("ssm:GetParameter", Name=family.parameter.format(**words)))["Parameter"]["Value"])
    except ProviderError as error:
        if not is_forbidden(error):
            raise
        where = {"name": [family.name.format(**words)], "state": ["available"]}
        if not (found := await api.listing("ec2:DescribeImages", "Images", where, Owners=[family.owner])):
            raise
    return str(max(found, key=lambda image: image["CreationDate"])["ImageId"])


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
