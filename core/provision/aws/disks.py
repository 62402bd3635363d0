"""EBS disks by tier, and what they cost. Prices are those of us-east-1: no price list has disks."""

from core.provision.aws.api import Record
from core.provision.base.rented import HOURS_PER_MONTH

ADDRESS_HOURLY = 0.005  # USD for any public IPv4 address.

_FREE_IOPS, _FREE_THROUGHPUT = 3000, 125  # What every gp3 disk has.
_TIERS = {"low": ("gp3", 3000), "medium": ("gp3", 3500), "high": ("gp3", 7000), "ultra": ("io2", 20000)}
_MONTHLY_PER_GB = {"gp3": 0.08, "gp2": 0.10, "io1": 0.125, "io2": 0.125, "st1": 0.045, "sc1": 0.015, "standard": 0.05}


def of_tier(tier: str | None, size_gb: int) -> Record:
    """As RunInstances takes it. A small disk gets as many IOPS as its size allows."""
    kind, iops = _TIERS["ultra" if tier == "best" else tier or "medium"]
    iops = min(iops, max(_FREE_IOPS, 500 * size_gb))
    throughput = {"Throughput": iops // 16 if iops > _FREE_IOPS else _FREE_THROUGHPUT} if kind == "gp3" else {}
    return {"VolumeType": kind, "VolumeSize": size_gb, "Iops": iops, **throughput}


def hourly(disk: Record) -> float:
    """Of one that `of_tier` gives, or that AWS describes."""
    kind, iops = disk.get("VolumeType", "gp2"), disk.get("Iops", 0)
    monthly: float = _MONTHLY_PER_GB.get(kind, 0.10) * (disk.get("Size") or disk.get("VolumeSize", 0))
    if kind == "gp3":
        monthly += 0.005 * max(0, iops - _FREE_IOPS) + 0.04 * max(0, disk.get("Throughput", 0) - _FREE_THROUGHPUT)
    elif kind.startswith("io"):
        monthly += 0.065 * iops
    return monthly / HOURS_PER_MONTH
