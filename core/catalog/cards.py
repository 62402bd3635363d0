"""Finds an accelerator's memory and vendor. Lists give memory as 0, in the wrong unit, or for all cards together."""

import re

from core.catalog.machine_type import Card
from skytui.model.prices import GPU_MEMORY_GB

_GB = {name.upper(): size for name, size in GPU_MEMORY_GB.items()}
_NAMESAKES = {("nebius", "RTX6000"): 96}  # This is the RTX PRO 6000, not the Quadro.
_VENDORS = {
    r"Radeon|MI\d": "amd",
    "Gaudi": "intel",
    "Inferentia|Trainium": "aws",
    "Qualcomm": "qualcomm",
    "Virtex": "xilinx",
}


def card_of(cloud: str, name: str, count: float, gpu_info: str) -> Card:
    in_name = re.search(r"-(\d{1,4})GB", name)
    known = _NAMESAKES.get((cloud, name)) or (int(in_name[1]) if in_name else _GB.get(name.upper()))
    vendor = next((vendor for pattern, vendor in _VENDORS.items() if re.match(pattern, name)), "nvidia")
    return Card(name, count, known * min(count, 1.0) if known else _listed_gb(gpu_info), vendor)


def _listed_gb(gpu_info: str) -> float | None:
    found = re.search(r"'SizeInMiB': '?(\d{1,9})", gpu_info)
    size = int(found[1]) if found else 0
    return (size if size < 1024 else round(size / 1024, 1)) or None  # RunPod's figure is in GB.
