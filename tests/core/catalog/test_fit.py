import pytest

from core.catalog.fit import shortfall
from core.provision.base.tags import legal_name
from skytui.model.offer import Gpu, Shape
from skytui.task.load import load_command
from skytui.task.overrides import Overrides

SHAPE = Shape(cpus=16, memory_gb=62.7, gpus=tuple(Gpu(index=n, name="A100-80GB", memory_gb=79.6) for n in (0, 1)))


def why_not(sharers=1, **flags):
    return shortfall(SHAPE, load_command("true", Overrides(**flags)).tasks[0].resources[0], sharers)


@pytest.mark.parametrize("gpus", ["a100-80gb", "A100-80GB:2", "A100-80GB:0.5", "80GB", "24GB+:2", "nvidia:80GB+"])
def test_gpus_that_fit(gpus):
    assert why_not(gpus=gpus) is None


@pytest.mark.parametrize("gpus", ["A100", "A1000", "A100-80GB:3", "40GB", "96GB+", "amd:80GB+"])
def test_gpus_that_do_not(gpus):
    assert "it has A100-80GB:2" in why_not(gpus=gpus)


def test_a_near_name_is_suggested_and_never_taken():
    assert "did you mean A100-80GB?" in why_not(gpus="A100")


def test_nodes_of_one_machine_divide_its_gpus():
    assert why_not(2, gpus="A100-80GB") is None
    assert why_not(4, gpus="A100-80GB:0.5") is None
    assert "each of 3 nodes" in why_not(3, gpus="A100-80GB")


def test_cpus_and_memory():
    assert why_not(cpus="4", memory="64+") is None
    assert why_not(cpus="8", memory="8x") is None
    assert why_not(cpus="32+") == "it has 16 CPUs, not 32+"
    assert why_not(memory="128") == "it has 63 GB of memory, not 128"


@pytest.mark.parametrize(
    ("cluster", "owner", "expected"),
    [
        ("LoRA", "First.Last", "lora-first-last-0a1b"),
        ("seed_1", "Zoë", "seed-1-zoe-0a1b"),
        ("x" * 23 + "_" + "y" * 60, "用户", "x" * 23 + "-0a1b"),
    ],
)
def test_providers_get_a_legal_name(cluster, owner, expected):
    assert legal_name(cluster, owner, "0a1b") == expected
