"""A pod to which admission has added a plain container keeps its GPUs when ours exits."""

import pytest

from core.provision.kubernetes.api import KubeClient
from skytui.model.errors import BadRequest, NeedsConsent
from skytui.model.resources import Autostop, Resources
from tests.support.clouds import launch_log

DOWN = Autostop(idle_minutes=60, down=True)


def inject():
    """The test cluster has no webhook, so the container is added on the way to it."""
    ensure = KubeClient.ensure

    async def with_sidecar(client, kind, body):
        if kind == "pods":
            spec = body["spec"]
            sidecar = {"name": "vault-agent", "image": spec["containers"][0]["image"], "command": ["sleep", "600"]}
            spec |= {"containers": [sidecar, *spec["containers"]], "terminationGracePeriodSeconds": 0}
        return await ensure(client, kind, body)

    KubeClient.ensure = with_sidecar


def test_its_autodown_needs_consent_and_is_shown_as_the_engines(kube, namespace):
    assert kube.fork_engine(inject)
    wanted = Resources(image_id="docker:localhost/node:test")
    with pytest.raises(BadRequest, match=r"added vault-agent.*--engine-may-enforce"):
        kube.launch("a", "kubernetes", wanted, DOWN)
    assert not namespace.get("pods")
    kube.launch("a", "kubernetes", wanted)
    assert "added vault-agent" in launch_log(kube, "a")
    with pytest.raises(NeedsConsent):
        kube.client.set_autostop("a", DOWN)
    kube.run("autostop", "a", "-i", "60", "--down", "-y", "--engine-may-enforce")
    assert kube.cluster("a").autostop_enforcer == "engine"
