"""The pods that a real API server admits. None of them is scheduled."""

import json

import pytest
from msgspec.structs import replace

from core.provision.kubernetes import manifest
from core.provision.kubernetes.nodes import DISK, NodeInventory
from skytui.model.errors import NoCapacity
from skytui.model.resources import Resources

NOWHERE = {"provision_timeout": 0, "autoscaler": "generic", "pod_config": {"spec": {"nodeSelector": {"no": "node"}}}}


async def admitted(user, namespace, **resources):
    launch = await user.order(NOWHERE, **resources)
    with pytest.raises(NoCapacity, match="was not scheduled"):
        await launch.create()
    return namespace.get("pods")[launch.machines[0].id], launch


async def test_a_small_default_disk_is_raised_and_disk_size_is_requested(user, namespace):
    async def disk(**resources):
        pod, launch = await admitted(user, namespace, **resources)
        sizes = pod["spec"]["containers"][0]["resources"]
        return [sizes.get(key, {}).get(DISK) for key in ("requests", "limits")], "\n".join(launch.log)

    assert (await disk(disk_size=20))[0] == ["20Gi", None]
    limits = [{"type": "Container", "default": {DISK: "1Gi"}}]  # GKE Autopilot has this default.
    namespace.apply({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "a"}, "spec": {"limits": limits}})
    sizes, log = await disk()
    assert sizes == ["10Gi", "10Gi"]
    assert "evicted once it has written 10 GB" in log
    assert (await disk(disk_size=20))[0] == ["20Gi", "20Gi"]

    namespace.kubectl(
        "patch", "limitrange", "a", "-p", json.dumps({"spec": {"limits": [limits[0] | {"max": {DISK: "2Gi"}}]}})
    )
    pod, launch = await admitted(user, namespace)
    assert "evicted once it has written 1 GB" in "\n".join(launch.log)
    pod["spec"]["containers"].insert(0, {"name": "vault-agent"})
    assert "has added vault-agent to the pod" in manifest.admission_warnings(pod, launch.order)[1]


async def test_a_taint_rules_a_context_out_only_if_admission_adds_no_toleration(user, namespace, monkeypatch):
    async def tainted(inventory, timeout=None):
        """A real taint would keep other tests' pods off the only node."""
        taint = {"key": "team", "value": "vision", "effect": "NoSchedule"}
        return [replace(node, taints=[taint]) for node in await real_nodes(inventory)]

    real_nodes = NodeInventory.nodes
    monkeypatch.setattr(NodeInventory, "nodes", tainted)
    (ruled_out,) = (await user.provider().offers(Resources(), 1)).ruled_out
    assert ruled_out.reason.startswith("taints (team) or")
    assert not namespace.get("pods")

    scheduling = {"tolerations": [{"key": "team", "value": "vision"}], "nodeSelector": {"no": "node"}}
    runtime = {"metadata": {"name": namespace.name}, "handler": "runc", "scheduling": scheduling}
    namespace.apply({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", **runtime})
    try:
        launch = await user.order(
            {"provision_timeout": 0, "pod_config": {"spec": {"runtimeClassName": namespace.name}}}
        )
        with pytest.raises(NoCapacity, match="was not scheduled"):
            await launch.create()
        assert list(namespace.get("pods")) == [launch.machines[0].id]
    finally:
        namespace.kubectl("delete", "runtimeclass", namespace.name)
