"""Endings that the test bed's kubelet cannot produce."""

import pytest

from core.provision.kubernetes.pod_status import ended_itself, has_ended, startup_error, why_ended
from skytui.model.errors import BadRequest, NoCapacity


def pod(state=None, **status):
    spec = {"containers": [{"name": "node", "resources": {"limits": {"memory": "16Gi"}}}]}
    containers = [{"name": "node", "image": "big:1", "state": state}] if state else []
    return {"metadata": {"name": "a-0"}, "spec": spec, "status": {"containerStatuses": containers, **status}}


PREEMPTED = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler", "message": "for b"}


@pytest.mark.parametrize(
    ("ended", "reason"),
    [
        (pod({"terminated": {"reason": "OOMKilled", "exitCode": 137}}), "out of memory, with a limit of 16Gi"),
        (pod(phase="Failed", reason="Evicted", message="Low on memory. "), "evicted: Low on memory"),
        (pod(phase="Failed", reason="OutOfnvidia.com/gpu", message="Taken."), "out of nvidia.com/gpu: Taken"),
        (pod({"terminated": {"exitCode": 143}}, conditions=[PREEMPTED]), "preempted: for b"),
    ],
)
def test_an_ending_has_its_reason_and_fails_a_launch_over(ended, reason):
    assert why_ended(ended) == reason
    assert isinstance(startup_error(ended), NoCapacity)


def test_a_pull_that_may_yet_succeed_is_waited_for():
    def pulling(message):
        return startup_error(pod({"waiting": {"reason": "ErrImagePull", "message": message}}))

    assert pulling("unexpected status code: 429 Too Many Requests") is None
    assert pulling("dial tcp: i/o timeout") is None
    assert isinstance(pulling('failed to resolve reference "big:1": not found'), BadRequest)


def test_an_image_that_cri_o_refuses_to_look_up_is_final():
    said = 'Failed to inspect image "": rpc error: short name mode is enforcing, but image name big:1 is ambiguous'
    error = startup_error(pod({"waiting": {"reason": "ImageInspectError", "message": said}}))
    assert "Cannot pull the image big:1: rpc error: short name mode" in str(error)


def test_a_proxy_that_was_put_first_is_not_taken_for_the_node():
    def meshed(**ending):
        found = pod({"terminated": ending}, phase="Running")
        found["spec"]["containers"].insert(0, {"name": "linkerd-proxy"})
        found["status"]["containerStatuses"].insert(0, {"name": "linkerd-proxy", "state": {"running": {}}})
        return found

    assert has_ended(meshed(exitCode=0))
    assert ended_itself(meshed(exitCode=0))
    assert why_ended(meshed(exitCode=137, reason="OOMKilled")) == "out of memory, with a limit of 16Gi"
