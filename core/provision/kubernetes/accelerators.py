"""The labels by which clusters name their GPUs and TPUs, to and from the price lists' names."""

import math
import re
from collections.abc import Mapping

from msgspec import Struct

from core.agent.metrics.gpus import price_list_name
from core.catalog.cards import card_of
from skytui.model.cloud_settings.kubernetes import Autoscaler
from skytui.model.offer import Gpu

NVIDIA, AMD, TPU = "nvidia.com/gpu", "amd.com/gpu", "google.com/tpu"
RESOURCES = (NVIDIA, AMD, TPU)

_SKYPILOT = "skypilot.co/accelerator"
_GKE = "cloud.google.com/gke-accelerator"
_KARPENTER = "karpenter.k8s.aws/instance-gpu-name"
_AUTO_MODE = "eks.amazonaws.com/instance-gpu-name"  # EKS Auto Mode is Karpenter with labels of its own.
_GFD = "nvidia.com/gpu.product"
_COREWEAVE = "gpu.nvidia.com/class"
_NEBIUS = "nebius.com/gpu-name"
_SCHEMES = (_SKYPILOT, _GKE, _KARPENTER, _AUTO_MODE, _GFD, _COREWEAVE, _NEBIUS, "amd.com/gpu.product-name")
_SCALED_BY = {"gke": [_GKE], "karpenter": [_KARPENTER, _AUTO_MODE], "coreweave": [_COREWEAVE], "nebius": [_NEBIUS]}
_KARPENTER_MIB = {
    _KARPENTER: "karpenter.k8s.aws/instance-gpu-memory",
    _AUTO_MODE: "eks.amazonaws.com/instance-gpu-memory",
}
_TPU_KIND = "cloud.google.com/gke-tpu-accelerator"
_TPU_TOPOLOGY = "cloud.google.com/gke-tpu-topology"

# Label value: the catalog's name for it, and how many of the units in that name each chip has.
_TPUS = {
    "tpu-v4-podslice": ("tpu-v4", 2),
    "tpu-v5-lite-podslice": ("tpu-v5litepod", 1),
    "tpu-v5p-slice": ("tpu-v5p", 2),
    "tpu-v6e-slice": ("tpu-v6e", 1),
}
# For selecting nodes that we cannot see. A value counts for the name that `_gpu_name` makes of it.
_KNOWN_VALUES = {
    _GKE: "nvidia-tesla-t4 nvidia-tesla-p4 nvidia-tesla-p100 nvidia-tesla-v100 nvidia-tesla-a100 nvidia-a100-80gb"
    " nvidia-l4 nvidia-h100-80gb nvidia-h100-mega-80gb nvidia-h200-141gb nvidia-b200 nvidia-gb200 nvidia-rtx-pro-6000",
    _GFD: "Tesla-T4 Tesla-V100-SXM2-16GB Tesla-V100-PCIE-16GB Tesla-V100-SXM2-32GB Tesla-V100-PCIE-32GB NVIDIA-A10"
    " NVIDIA-A10G NVIDIA-A30 NVIDIA-A40 NVIDIA-A100-SXM4-40GB NVIDIA-A100-PCIE-40GB NVIDIA-A100-SXM4-80GB"
    " NVIDIA-A100-80GB-PCIe NVIDIA-L4 NVIDIA-L40 NVIDIA-L40S NVIDIA-H100-80GB-HBM3 NVIDIA-H100-PCIe NVIDIA-H100-NVL"
    " NVIDIA-H200 NVIDIA-H200-NVL NVIDIA-GH200-480GB NVIDIA-B200 NVIDIA-GB200 NVIDIA-RTX-A4000 NVIDIA-RTX-A5000"
    " NVIDIA-RTX-A6000 NVIDIA-RTX-6000-Ada-Generation NVIDIA-GeForce-RTX-3090 NVIDIA-GeForce-RTX-4090"
    " NVIDIA-GeForce-RTX-5090 NVIDIA-RTX-PRO-6000-Blackwell-Server-Edition",
    _COREWEAVE: "A40 L40 L40S A100_PCIE_40GB A100_NVLINK A100_PCIE_80GB A100_NVLINK_80GB H100_PCIE H100_NVLINK_80GB"
    " H200 B200 RTX_A4000 RTX_A5000 RTX_A6000",
}
_KARPENTER_SIZES = {"A100": "40960", "A100-80GB": "81920", "V100": "16384", "V100-32GB": "32768"}
_KARPENTER_VALUES = {"A100-80GB": "a100", "V100-32GB": "v100", "RTXPRO6000": "rtx-pro-server-6000"}  # EC2's names.

Selector = tuple[tuple[str, str], ...]  # Labels that a node has to have, all of them.


class Kind(Struct, frozen=True):
    """Of accelerator, and the nodes that have it."""

    name: str
    resource: str
    selectors: tuple[Selector, ...]  # Any one of them.
    memory_gb: float | None = None
    units: int = 1  # Of the resource, for each that a task counts. A TPU slice is one.
    alias: str = ""  # SkyPilot's name for a TPU's single chips.
    hosts: int = 1  # That a TPU slice spans.

    def gpu(self, index: int) -> Gpu:
        vendor = "google" if self.resource == TPU else self.resource.partition(".")[0]
        return Gpu(index=index, name=self.name, memory_gb=self.memory_gb, vendor=vendor)


def kind_on(labels: Mapping[str, str], allocatable: Mapping[str, float]) -> Kind | None:
    resource = next((resource for resource in RESOURCES if allocatable.get(resource)), None)
    if resource is None:
        return None
    if resource == TPU:
        return _tpu(labels.get(_TPU_KIND, ""), labels.get(_TPU_TOPOLOGY, ""), int(allocatable[TPU]))
    scheme = next((scheme for scheme in _SCHEMES if labels.get(scheme)), None)
    if scheme is None:
        return Kind("GPU", resource, ((),))
    name = _gpu_name(labels[scheme])
    selector: Selector = ((scheme, labels[scheme]),)
    if scheme in _KARPENTER_MIB and name in _KARPENTER_SIZES and (size := labels.get(_KARPENTER_MIB[scheme])):
        name = next((each for each, mib in _KARPENTER_SIZES.items() if mib == size and name in each), name)
        selector += ((_KARPENTER_MIB[scheme], size),)
    mib = labels.get("nvidia.com/gpu.memory", "")
    memory_gb = round(int(mib) / 1024, 1) if mib.isdecimal() else card_of("", name, 1, "").memory_gb
    return Kind(name, resource, (selector,), memory_gb)


def kind_named(wanted: str, count: int, autoscaler: Autoscaler | None) -> Kind | None:
    """For nodes that are not there yet, or that we may not list."""
    if wanted.lower().startswith("tpu-"):
        return _tpu_named(wanted.lower(), count)
    name, size = _gpu_name(wanted), _KARPENTER_SIZES.get(wanted.upper())
    selectors: list[Selector] = [((_SKYPILOT, wanted.lower()),), ((_NEBIUS, wanted.upper()),)]
    for scheme, memory in _KARPENTER_MIB.items():
        named = (scheme, _KARPENTER_VALUES.get(wanted.upper(), wanted.lower()))
        selectors.append((named, (memory, size)) if size else (named,))
    for scheme, values in _KNOWN_VALUES.items():
        known = [value for value in values.split() if _gpu_name(value).upper() == wanted.upper()]
        guess = f"nvidia-{wanted.lower()}" if scheme == _GKE else wanted.upper()
        selectors += [((scheme, value),) for value in known or ([] if scheme == _GFD else [guess])]
    if scaled_by := _SCALED_BY.get(autoscaler or ""):
        selectors = [selector for selector in selectors if selector[0][0] in scaled_by]
    card = card_of("", name if name.upper() == wanted.upper() else wanted, 1, "")
    return Kind(card.name, AMD if card.vendor == "amd" else NVIDIA, tuple(selectors), card.memory_gb)


def _gpu_name(value: str) -> str:
    value, _, partition = value.upper().replace("PRO-SERVER", "PRO").removesuffix("-SHARED").partition("-MIG-")
    if amd := re.search(r"MI\d{2,3}[A-Z]?", value):
        return amd[0]
    name = price_list_name(re.sub("[-_]", " ", value).replace("TESLA", "").replace("GEFORCE", "").replace("ADA", "Ada"))
    name += "-MEGA" if "-MEGA" in value else ""
    return f"{name}-MIG-{partition.lower()}" if partition else name


def _tpu(label: str, topology: str, chips_here: int) -> Kind:
    family, cores = _TPUS.get(label, (label or "tpu", 1))
    chips = math.prod(map(int, topology.split("x"))) if re.fullmatch(r"\d+(x\d+)+", topology) else chips_here
    selector = tuple((key, value) for key, value in ((_TPU_KIND, label), (_TPU_TOPOLOGY, topology)) if value)
    return Kind(f"{family}-{chips * cores}", TPU, (selector,), None, chips_here, label, max(1, chips // chips_here))


def _tpu_named(wanted: str, count: int) -> Kind | None:
    for label, (_, cores) in _TPUS.items():
        for topology, chips in {"2x2x1": 4}.items() if cores == 2 else {"1x1": 1, "2x2": 4, "2x4": 8}.items():
            kind = _tpu(label, topology, chips)
            if wanted == kind.name or (wanted, count) == (label, chips):
                return kind
    return None
