"""Maps the price list's instance types and places to RunPod's names, and prices its disks."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from core.provision.base.machines import HOURS_PER_MONTH
from core.provision.runpod.replies import Hardware
from skytui.model.resources import DEFAULT_DISK_GB, Resources

_DISK_PER_GB_MONTH = 0.10  # USD. The API does not give it.
_CONTINENTS = ("EU", "EUR", "AP", "OC", "SEA", "AF", "SA", "ME")
# The GPUs whose id is not simply their name with spaces and a brand.
_GPU_IDS = {
    "A100-80GB": "NVIDIA A100 80GB PCIe",
    "A100-80GB-SXM": "NVIDIA A100-SXM4-80GB",
    "H100": "NVIDIA H100 PCIe",
    "H100-SXM": "NVIDIA H100 80GB HBM3",
    "H200-SXM": "NVIDIA H200",
    "RTX4000-Ada-SFF": "NVIDIA RTX 4000 SFF Ada Generation",
    "RTXPRO6000": "NVIDIA RTX PRO 6000 Blackwell Server Edition",
    "RTXPRO6000-WK": "NVIDIA RTX PRO 6000 Blackwell Workstation Edition",
}


@dataclass(frozen=True)
class PodType:
    name: str  # The GPU's name, or the CPU's flavour.
    count: int  # The number of GPUs, or of vCPUs.
    has_gpu: bool

    @classmethod
    def named(cls, instance_type: str | None) -> "PodType | None":
        """Parse a type of the Secure Cloud, like `2x_A100-80GB_SECURE` or `cpu5m-4-32`. Return None for others."""
        if gpu := re.fullmatch(r"(\d+)x_(.+)_SECURE", instance_type or ""):
            return cls(gpu[2], int(gpu[1]), True)
        cpu = re.fullmatch(r"(cpu\w+)-(\d+)-\d+", instance_type or "")
        return cls(cpu[1], int(cpu[2]), False) if cpu else None

    def among(self, catalog: Sequence[Hardware]) -> Hardware | None:
        if self.name in _GPU_IDS or not self.has_gpu:
            return next((each for each in catalog if each.id == _GPU_IDS.get(self.name, self.name)), None)
        plain = _plain(self.name)
        by_name = (each for each in catalog if _plain(each.name) == plain)
        return next((each for each in catalog if _plain(each.id) == plain), None) or next(by_name, None)

    def price(self, live: Hardware) -> float:
        return self.count * (live.price.secure if self.has_gpu else live.price.secure_per_vcpu)

    @property
    def largest_disk(self) -> int | None:
        """RunPod refuses a CPU pod with a disk of more GB than this."""
        return None if self.has_gpu else self.count * (10 if self.name.startswith("cpu3") else 15)

    def disk(self, wanted: Resources) -> int:
        return wanted.disk_size or min(DEFAULT_DISK_GB, self.largest_disk or DEFAULT_DISK_GB)


def disk_price(size_gb: int) -> float:
    return size_gb * _DISK_PER_GB_MONTH / HOURS_PER_MONTH


def country_of(data_center: str) -> str:
    """Return the country, which skytui uses as the region: CA for CA-MTL-1, and RO for EU-RO-1."""
    first, _, rest = data_center.upper().partition("-")
    return rest.partition("-")[0] if first in _CONTINENTS else first


def _plain(name: str) -> str:
    return re.sub(r"nvidia|geforce|generation|blackwell|amd|instinct|oam|[^a-z0-9]", "", name.lower())
