"""Labels and nodes of the clusters that the test bed cannot be."""

from types import SimpleNamespace

import pytest

from core.provision.kubernetes.nodes import AMD, GB, NVIDIA, TPU, Node, kind_named, kind_on
from core.provision.kubernetes.offers import sizings
from skytui.model.cloud_settings.kubernetes import ContextSettings
from skytui.model.errors import BadRequest, NoCapacity
from skytui.model.resources import Amount, Resources
from skytui.task.quantities import parse_accelerator

GFD, GKE, KARPENTER = (
    "nvidia.com/gpu.product",
    "cloud.google.com/gke-accelerator",
    "karpenter.k8s.aws/instance-gpu-name",
)
AUTO_MODE = "eks.amazonaws.com/instance-gpu-name"
LABELLED = [
    ({"skypilot.co/accelerator": "a100-80gb"}, "A100-80GB"),
    ({"skypilot.co/accelerator": "rtx4090"}, "RTX4090"),
    ({GFD: "NVIDIA-H100-80GB-HBM3"}, "H100"),
    ({GFD: "NVIDIA-A100-SXM4-40GB"}, "A100"),
    ({GFD: "NVIDIA-A100-80GB-PCIe"}, "A100-80GB"),
    ({GFD: "Tesla-V100-SXM2-32GB"}, "V100-32GB"),
    ({GFD: "NVIDIA-A10G"}, "A10G"),
    ({GFD: "NVIDIA-L40S"}, "L40S"),
    ({GFD: "NVIDIA-GeForce-RTX-4090"}, "RTX4090"),
    ({GFD: "NVIDIA-RTX-6000-Ada-Generation"}, "RTX6000-Ada"),
    ({GKE: "nvidia-tesla-t4"}, "T4"),
    ({GKE: "nvidia-tesla-a100"}, "A100"),
    ({GKE: "nvidia-h100-80gb"}, "H100"),
    ({GKE: "nvidia-h100-mega-80gb"}, "H100-MEGA"),
    ({GKE: "nvidia-rtx-pro-6000"}, "RTXPRO6000"),
    ({KARPENTER: "l4"}, "L4"),
    ({KARPENTER: "rtx-pro-server-6000"}, "RTXPRO6000"),
    ({AUTO_MODE: "l4"}, "L4"),
    ({AUTO_MODE: "a100", "eks.amazonaws.com/instance-gpu-memory": "81920"}, "A100-80GB"),
    ({KARPENTER: "a100", "karpenter.k8s.aws/instance-gpu-memory": "81920"}, "A100-80GB"),
    ({KARPENTER: "a100", "karpenter.k8s.aws/instance-gpu-memory": "40960"}, "A100"),
    ({"gpu.nvidia.com/class": "H100_NVLINK_80GB"}, "H100"),
    ({"gpu.nvidia.com/class": "RTX_A6000"}, "RTXA6000"),
    ({"nebius.com/gpu-name": "H200"}, "H200"),
]


@pytest.mark.parametrize(("labels", "name"), LABELLED)
def test_a_label_gives_the_catalogs_name_and_that_name_selects_it_unseen(labels, name):
    assert kind_on(labels, {NVIDIA: 8}).name == name
    selecting = [other for _, other in LABELLED if tuple(labels.items()) in kind_named(other, 1, None).selectors]
    assert set(selecting) == {name}


def test_other_accelerators_have_names_of_their_own():
    assert kind_on({GFD: "NVIDIA-A100-SXM4-40GB-MIG-1g.5gb"}, {NVIDIA: 7}).name == "A100-MIG-1g.5gb"
    assert kind_on({GFD: "Tesla-T4-SHARED"}, {NVIDIA: 4}).name == "T4"
    assert kind_on({"amd.com/gpu.product-name": "AMD_Instinct_MI300X_OAM"}, {AMD: 8}).gpu(0).vendor == "amd"
    assert kind_on({}, {NVIDIA: 1}).name == "GPU"
    assert kind_on({GFD: "Tesla-T4"}, {NVIDIA: 0}) is None
    assert kind_named("H100", 8, "gke").selectors == (((GKE, "nvidia-h100-80gb"),),)
    assert kind_named("L4", 1, "karpenter").selectors == (((KARPENTER, "l4"),), ((AUTO_MODE, "l4"),))


def node(labels=None, count=8, used=0, resource=NVIDIA, taint=None, trouble="", cpus=64):
    allocatable = {"cpu": cpus, "memory": 256 * GB, "ephemeral-storage": 100 * GB}
    allocatable |= {resource: count} if labels else {}
    taints = [{"key": taint, "effect": "NoSchedule"}] if taint else []
    return Node("n", labels or {}, taints, allocatable, kind_on(labels or {}, allocatable), trouble, {resource: used})


def tpu(topology):
    labels = {"cloud.google.com/gke-tpu-accelerator": "tpu-v5-lite-podslice"}
    return node(labels | {"cloud.google.com/gke-tpu-topology": topology}, 4, resource=TPU, taint=TPU)


def sized(nodes, gpus=None, pods=1, settings=None, **resources):
    client = SimpleNamespace(settings=ContextSettings(**settings or {}))
    return sizings(client, nodes, Resources(accelerator=gpus and parse_accelerator(gpus), **resources), pods)


H100, T4 = {GFD: "NVIDIA-H100-80GB-HBM3"}, {GKE: "nvidia-tesla-t4"}


def test_capacity_is_counted_node_by_node():
    nodes = [node(H100, used=5, taint=NVIDIA), node({"nebius.com/gpu-name": "H100"}, used=5), node(H100, trouble="x")]
    (split,) = sized(nodes, "H100:4")
    assert (split.name, split.note, len(split.kind.selectors)) == ("8CPU--32GB--H100:4", "full now, 6 of 24 free", 2)
    assert sized(nodes, "H100:3", pods=2)[0].note == "6 of 24 free"
    assert [each.kind.name for each in sized([*nodes, node(T4)], "16GB+")] == ["T4", "H100"]
    assert sized([node(T4, count=1, cpus=2)], "T4:0.5")[0].name == "1.5CPU--8GB--T4:1"
    assert sized([node()], cpus=Amount(value=0.5), memory=Amount(value=4, per_cpu=True))[0].name == "0.5CPU--2GB"


@pytest.mark.parametrize("asked", ["tpu-v5litepod-4", "tpu-v5-lite-podslice:4"])
@pytest.mark.parametrize("nodes", [[tpu("2x2")], None])
def test_a_tpu_slice_is_taken_whole(nodes, asked):
    (found,) = sized(nodes, asked)
    assert found.needs[TPU] == 4
    assert found.kind.selectors == (tuple(tpu("2x2").labels.items()),)
    assert str(found.shape) == str(parse_accelerator(asked))


@pytest.mark.parametrize(
    ("nodes", "gpus", "pods", "reason"),
    [
        ([node(H100), node(T4, 1)], "A100", 1, "it has H100:8, T4:1, not A100:1"),
        ([node(H100, 4), node(H100, 4)], "H100:8", 1, "its largest node has H100:4, not H100:8"),
        ([node(H100)], "H100:4", 3, "can hold 2 such pods, not 3"),
        ([node(H100, taint="team")], "H100", 1, r"taints \(team\)"),
        ([node(H100, taint=NVIDIA)], None, 1, "taints"),
        ([tpu("4x4")], "tpu-v5litepod-16", 4, "spans 4 hosts"),
        ([], None, 1, "no nodes .*kubernetes.autoscaler"),
        (None, "80GB", 1, "needs a name"),
    ],
)
def test_what_can_never_fit_is_ruled_out_with_the_reason(nodes, gpus, pods, reason):
    with pytest.raises(NoCapacity, match=reason):
        sized(nodes, gpus, pods)


def test_pod_config_and_an_autoscaler_open_more_nodes():
    tolerant = {"pod_config": {"spec": {"tolerations": [{"key": "team", "operator": "Exists"}]}}}
    assert sized([node(H100, taint="team")], "H100", settings=tolerant)[0].note == "8 of 8 free"
    assert sized([node(T4)], "H100:8", settings={"autoscaler": "karpenter"})[0].note == "needs scale-up"
    with pytest.raises(BadRequest, match=r"pod_config is not a pod: .* at `spec.tolerations`"):
        sized([node()], settings={"pod_config": {"spec": {"tolerations": "all"}}})


def test_coreweaves_cpu_nodes_take_pods_without_gpus():
    assert not sized([node(taint="is_cpu_compute")])[0].must_wait
    with pytest.raises(NoCapacity, match="is_cpu_compute"):
        sized([node(H100, taint="is_cpu_compute")], "H100")


def test_a_disk_size_needs_disk_space_on_a_node():
    assert not sized([node()], disk_size=50, pods=2)[0].must_wait
    with pytest.raises(NoCapacity, match="can hold 2 such pods, not 3"):
        sized([node()], disk_size=50, pods=3)
    with pytest.raises(NoCapacity, match="at most 100 GB of disk for pods, and `disk_size` is 512"):
        sized([node()], disk_size=512)
