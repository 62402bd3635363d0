"""Nebius's disks, InfiniBand fabrics and firewall, as far as a plan has to know them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from core.provision.base.rented import HOURS_PER_MONTH
from skytui.model.cloud_settings.nebius import NebiusSettings
from skytui.model.offer import Offer

PORTS_PER_RULE = 8  # And a rule knows no ranges.
MOST_PORTS = 32 * PORTS_PER_RULE
# USD for a GiB and a month.
_DISK_PRICES = {"NETWORK_SSD": 0.071, "NETWORK_SSD_NON_REPLICATED": 0.053, "NETWORK_SSD_IO_M3": 0.118}
_FILESYSTEM_PRICE = 0.08
_SIZE_STEP = 93
_FABRICS = {
    ("gpu-h100-sxm", "eu-north1"): ("fabric-2", "fabric-3", "fabric-4", "fabric-6"),
    ("gpu-h200-sxm", "eu-north1"): ("fabric-7",),
    ("gpu-h200-sxm", "eu-west1"): ("fabric-5",),
    ("gpu-h200-sxm", "us-central1"): ("us-central1-a",),
    ("gpu-b200-sxm", "us-central1"): ("us-central1-b",),
    ("gpu-b200-sxm-a", "me-west1"): ("me-west1-a",),
    ("gpu-b300-sxm", "uk-south1"): ("uk-south1-a",),
}


class Disk(NamedTuple):
    type: str
    size_gb: float

    @classmethod
    def for_tier(cls, tier: str | None, size_gb: int) -> "Disk":
        if tier in (None, "medium"):
            return cls("NETWORK_SSD", size_gb)
        kind = "NETWORK_SSD_NON_REPLICATED" if tier == "low" else "NETWORK_SSD_IO_M3"
        return cls(kind, math.ceil(size_gb / _SIZE_STEP) * _SIZE_STEP)

    @property
    def hourly(self) -> float | None:
        return self.size_gb * _DISK_PRICES[self.type] / HOURS_PER_MONTH if self.type in _DISK_PRICES else None


class Room(NamedTuple):
    """How many machines of one type a fabric has free, within the tenant's quota. None is unknown."""

    instance_type: str
    region: str
    fabric: str
    on_demand: int | None
    spot: int | None

    def is_for(self, offer: Offer) -> bool:
        return (self.instance_type, self.region) == (offer.instance_type, offer.region)


def filesystem_price(size_gb: float) -> float:
    return size_gb * _FILESYSTEM_PRICE / HOURS_PER_MONTH


def fabrics(offer: Offer, settings: NebiusSettings, rooms: Sequence[Room], *, asked: bool) -> tuple[str, ...]:
    """Those that the offer's machines are to join: the region's configured one or, if `asked`, any that we know."""
    platform, _, preset = (offer.instance_type or "").partition("_")
    if not ("-sxm" in platform and preset.startswith("8gpu-")):
        return ()
    advised = (room.fabric for room in rooms if room.fabric and room.is_for(offer))
    known = tuple(dict.fromkeys((*_FABRICS.get((platform, offer.region or ""), ()), *advised)))
    chosen = settings.region(offer.region).fabric
    is_for_other_gpus = chosen not in known and any(chosen in names for names in _FABRICS.values())
    return (chosen,) if chosen and not is_for_other_gpus else known if asked else ()
