"""What a machine type has to be given: its GPUs, its kind of disk, its network card and an image that suits it."""

from typing import NamedTuple

from core.provision.base.rented import HOURS_PER_MONTH
from core.provision.gcp.api import relative
from core.provision.gcp.errors import Json
from skytui.model.offer import Offer
from skytui.model.resources import Resources
from skytui.task.images import images_in

_UBUNTU = "projects/ubuntu-os-cloud/global/images/family/ubuntu-2404-lts-{}"
_DEEP_LEARNING = "projects/deeplearning-platform-release/global/images/family/common-cu129-ubuntu-2404-nvidia-580"
# Google retires a family about a year after its CUDA version. Canonical's has the same driver.
_ACCELERATOR = (
    "projects/ubuntu-os-accelerator-images/global/images/family/ubuntu-accelerator-2404-amd64-with-nvidia-580"
)
GPU_IMAGES = (_DEEP_LEARNING, _ACCELERATOR)
# GCP sells these on demand only against a reservation.
SPOT_OR_RESERVED = ("a3-highgpu-1g", "a3-highgpu-2g", "a3-highgpu-4g", "a3-ultragpu", "a4")
_ARM = ("t2a-", "c4a-", "n4a-", "a4x-")
_ONLY_HYPERDISK = ("a3-ultragpu", "a4", "c4", "g4-", "h4d-", "m4-", "n4", "x4-")
_NO_STANDARD_DISK = ("a2-ultragpu", "a3-", "c3", "g2-", "h3-", "m1-", "m2-", "m3-", "z3-")
_ONLY_GVNIC = ("a3-", "a4", "g4-")
_BEFORE_TURING = ("P4", "P100", "V100")
# USD a month in us-central1. Other regions cost up to half as much again.
_PER_GB = {"pd-standard": 0.04, "pd-balanced": 0.10, "pd-ssd": 0.17, "hyperdisk-balanced": 0.08}
_FREE_IOPS, _PER_IOPS = 3000, 0.005
_FREE_THROUGHPUT, _PER_THROUGHPUT = 140, 0.04
# These families come with local SSDs, in GB for each GPU, which are billed apart while the machine runs.
_LOCAL_SSD = {"a2-ultragpu": 375, "a3-highgpu": 750, "a3-megagpu": 750, "a3-ultragpu": 1500}
_LOCAL_SSD_PER_GB = 0.08
_ADDRESS_HOURLY, _SPOT_ADDRESS_HOURLY = 0.005, 0.0025

# The image has NVIDIA's open kernel module, which knows no GPU before Turing. SSH starts only after this has run.
CLOSED_DRIVER = """\
nvidia-smi && exit
export DEBIAN_FRONTEND=noninteractive
apt-get update
apt-get remove -y '^linux-modules-nvidia-580-server-open-'
apt-get install -y "linux-modules-nvidia-580-server-$(uname -r)"
depmod -a && modprobe nvidia
"""


class Disk(NamedTuple):
    type: str
    size_gb: int
    iops: int = 0  # Only a Hyperdisk's speed is ordered, and paid for, apart from its size.
    throughput: int = 0  # MiB/s

    @classmethod
    def for_tier(cls, instance_type: str, tier: str | None, size_gb: int) -> "Disk":
        level = {"low": 0, "medium": 1, None: 1}.get(tier, 2)
        if instance_type.startswith(_ONLY_HYPERDISK):
            iops, throughput = ((_FREE_IOPS, _FREE_THROUGHPUT), (4500, 400), (15000, 1200))[level]
            return cls("hyperdisk-balanced", size_gb, min(iops, 500 * size_gb), throughput)
        if instance_type.startswith(_NO_STANDARD_DISK):
            level = max(level, 1)
        return cls(("pd-standard", "pd-balanced", "pd-ssd")[level], size_gb)

    @property
    def hourly(self) -> float | None:
        if self.type not in _PER_GB:
            return None
        speed = (
            max(self.iops - _FREE_IOPS, 0) * _PER_IOPS + max(self.throughput - _FREE_THROUGHPUT, 0) * _PER_THROUGHPUT
        )
        return (self.size_gb * _PER_GB[self.type] + speed) / HOURS_PER_MONTH


def running_extras(instance_type: str, *, spot: bool, public: bool) -> float:
    """Returns the hourly price of a machine's address and local SSDs, which a stopped one does not pay."""
    family, _, size = instance_type.rpartition("-")
    local_gb = _LOCAL_SSD[family] * int(size.rstrip("g")) if family in _LOCAL_SSD else 0
    address = _SPOT_ADDRESS_HOURLY if spot else _ADDRESS_HOURLY
    return local_gb * _LOCAL_SSD_PER_GB / HOURS_PER_MONTH + address * public


def gpu_name(offer: Offer) -> str | None:
    return offer.shape.gpus[0].name if offer.shape and offer.shape.gpus else None


def attached_gpus(offer: Offer) -> list[Json]:
    """Only N1 machines are told their GPUs. The other types that have any come with them."""
    if not (offer.shape and offer.shape.gpus and str(offer.instance_type).startswith("n1-")):
        return []
    return [{"acceleratorType": f"nvidia-tesla-{gpu_name(offer)}".lower(), "acceleratorCount": len(offer.shape.gpus)}]


def needs_gvnic(offer: Offer) -> bool:
    return str(offer.instance_type).startswith(_ONLY_GVNIC)


def images(offer: Offer, resources: Resources, project: str) -> tuple[str, ...]:
    """The machine gets the first of these that exists."""
    named = images_in(resources, offer.region)
    if named.machine and not named.tag:
        name = relative(named.machine)
        if name.startswith("projects/"):
            return (name,)
        return (f"projects/{project}/global/images/{name.removeprefix('global/images/')}",)
    if gpu_name(offer):
        return GPU_IMAGES
    return (_UBUNTU.format("arm64" if str(offer.instance_type).startswith(_ARM) else "amd64"),)


def is_before_turing(offer: Offer) -> bool:
    return gpu_name(offer) in _BEFORE_TURING
