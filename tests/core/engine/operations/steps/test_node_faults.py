"""What counts as a fault of a node, and what must not."""

import pytest

from core.agent.metrics.gpus import price_list_name
from core.engine.operations.steps import node_faults
from skytui.model.offer import Gpu

GB = 2**30


def report(model="Tesla T4", mib=15360, driver="570.86", **more):
    gpu = {"index": 0, "name": price_list_name(model), "memory_total": mib * 2**20, "memory_used": 0, "mig": False}
    return {"gpus": [gpu | more], "gpu_error": "", "driver": driver}


@pytest.mark.parametrize(
    ("ordered", "model", "mib", "is_wrong"),
    [
        ("H100-SXM", "NVIDIA H100 80GB HBM3", 81559, False),
        ("A100-80GB-SXM", "NVIDIA A100-SXM4-80GB", 81920, False),
        ("A6000", "NVIDIA RTX A6000", 49140, False),
        ("RTX6000", "NVIDIA RTX PRO 6000 Blackwell Server Edition", 97887, False),
        ("L40S", "NVIDIA L40S", 46068, False),
        ("B200", "NVIDIA Graphics Device", 183359, False),
        ("GPU", "Tesla T4", 15360, False),
        ("A100-80GB", "NVIDIA A100-SXM4-40GB", 40960, True),
        ("H100", "NVIDIA A100-SXM4-80GB", 81920, True),
    ],
)
def test_a_card_may_go_by_another_name(ordered, model, mib, is_wrong):
    assert any(node_faults.wrong_kind(Gpu(index=0, name=ordered), report(model, mib))) == is_wrong


def test_slices_and_containers_without_nvidia_smi_have_their_gpus():
    whole, slices = [Gpu(index=0, name="A100")], [Gpu(index=index, name="A100-MIG-1g.5gb") for index in range(2)]
    assert "GPU 0 is in MIG mode" in next(node_faults.missing(whole, report(mig=True))).text
    assert not any(node_faults.missing(slices, report(mig=True)))
    bare = {"gpus": [], "gpu_error": "it has no nvidia-smi"}
    assert not any(node_faults.missing(whole, bare | {"devices": 1}))
    assert any(node_faults.missing(whole, bare | {"devices": 0}))


def test_an_old_driver_bars_only_our_own_image_and_only_current_wheels():
    def fatal_flags(scripts="", *, ours=True, **found):
        return [fault.fatal for fault in node_faults.old_driver(report(**found), scripts, ours=ours)]

    for scripts in ("pip install torch", "pip install torch==2.11.0", "pip install 'torch>=2.4'", "whl/cu130"):
        assert fatal_flags(scripts) == [True]
    for scripts in ("--index-url whl/cu126", "torch==2.10.0", "torch<2.11", "jax[cuda12]", "pytorch-cuda=12.1"):
        assert fatal_flags(scripts) == [], scripts
    assert fatal_flags(ours=False) == [False]
    assert fatal_flags(driver="580.95.05") == fatal_flags(driver="") == []
    assert fatal_flags(model="Tesla V100-SXM2-16GB", driver="580.95.05") == [False]


def test_disks():
    def fatal_flags(free, ordered=None, *, for_gpus=False):
        disk = {"disk_free": free * GB, "disk_total": 30 * GB}
        return [fault.fatal for fault in node_faults.short_disk(disk, ordered, for_gpus=for_gpus, fatal=True)]

    assert fatal_flags(0.5) == [True]
    assert fatal_flags(5, for_gpus=True) == fatal_flags(20, 256) == [False]
    assert fatal_flags(5) == fatal_flags(20, 32, for_gpus=True) == []
