"""Credentials, rights and watches, on a real Kubernetes."""

import asyncio
import base64
import json
import socket
import subprocess

import pytest

from core.provision.contract import Attachment, MachineState
from core.provision.kubernetes.api import KubeClient, watch_cache
from core.provision.port_policy import PortRules
from skytui.model.errors import BadCredentials, Offline, Scope
from skytui.model.resources import EVERYONE, Opening, Resources
from skytui.model.task import VolumeMount
from tests.support.kube import CONTEXT
from tests.support.waiting import eventually, until

PLUGIN = """#!/bin/sh
echo "$AWS_PROFILE $GREETING $KUBERNETES_EXEC_INFO" >>~/plugin.log
cat ~/credential || exit 3
"""


def account(namespace, **rights):
    """Return the token of an account that has only these rights, and only in the namespace."""
    rules = [
        {"apiGroups": [""], "resources": [resource.replace("_", "/")], "verbs": verbs.split()}
        for resource, verbs in rights.items()
    ]
    rbac = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": "least"}}
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "least"}
    subjects = [{"kind": "ServiceAccount", "name": "limited"}]
    namespace.apply(
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "limited"}},
        rbac | {"kind": "Role", "rules": rules},
        rbac | {"kind": "RoleBinding", "roleRef": role, "subjects": subjects},
    )
    return namespace.kubectl("create", "token", "limited").strip()


def give(box, token, expires="2999-01-01T00:00:00Z"):
    (box.user_home / "credential").write_text(json.dumps({"status": {"token": token, "expirationTimestamp": expires}}))


async def test_a_user_of_one_namespace_launches_with_the_least_rights_through_a_plugin(user, namespace):
    box, log = user.box, user.box.user_home / "plugin.log"
    (box.bin / "log-in").write_text(PLUGIN)
    (box.bin / "log-in").chmod(0o755)
    box.env["AWS_PROFILE"] = "research"
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": "log-in"}
    namespace.admit(box, {"exec": plugin | {"env": [{"name": "GREETING", "value": "hello"}]}})
    with pytest.raises(BadCredentials, match=r"\(`log-in`\) failed: cat: .*No such file.* Log in again"):
        await user.provider().check(None)

    pods = "create get list watch delete"
    give(
        box,
        token := account(namespace, pods="create get list delete", pods_portforward="get"),
        expires="2001-01-01T00:00:00Z",
    )
    with pytest.raises(BadCredentials, match="you may not watch pods, get pods/log, create pods/portforward"):
        await user.provider().check(None)
    give(box, "withdrawn before its time")
    with pytest.raises(BadCredentials, match="refuses your credentials"):
        await user.provider().check(None)
    give(box, token)
    account(namespace, pods=pods, pods_log="get", pods_portforward="get create")
    assert (await user.provider().check(CONTEXT)).startswith(f"{namespace.name}@")
    assert "create/delete secrets (for private registries)" in await user.provider().missing_permissions(CONTEXT)

    runs = log.read_text()
    assert runs.startswith('research hello {"apiVersion": "client.authentication.k8s.io/v1"')
    launch = await user.launch()
    assert launch.order.offer.note == "free capacity unknown"
    assert await launch.run("echo hi") == "hi\n"
    assert (await launch.machine_status()).state is MachineState.RUNNING
    assert [each.made_for for each in (await launch.provider.list_resources()).resources] == [launch.order.name]
    with pytest.raises(BadCredentials, match="may not list its nodes"):
        await anext(launch.provider.hosts(CONTEXT))
    await launch.terminate()
    assert not namespace.get("pods")
    assert log.read_text() == runs, "a token that holds is not asked for again"
    assert token not in repr(launch.machines)


async def test_contexts_that_are_silent_or_broken_leave_the_others_their_offers(user, namespace):
    other_ca = ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-keyout", "/dev/null", "-subj", "/CN=x"]
    stranger = base64.b64encode(subprocess.run(other_ca, capture_output=True, check=True).stdout).decode()
    with socket.create_server(("127.0.0.1", 0)) as silent, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        configs = [
            namespace.kubeconfig("silent", server=f"https://127.0.0.1:{silent.getsockname()[1]}"),
            namespace.kubeconfig("closed", server=f"https://127.0.0.1:{closed.getsockname()[1]}"),
            namespace.kubeconfig("impostor", **{"certificate-authority-data": stranger}),
            namespace.kubeconfig(),
        ]
        files = [user.box.write(f"{index}.yaml", json.dumps(config)).name for index, config in enumerate(configs)]
        user.box.env["KUBECONFIG"] = ":".join(files)
        await user.order(region=CONTEXT)
        for name, kind in (("closed", Offline), ("impostor", BadCredentials)):
            with pytest.raises(kind) as caught:
                await user.provider().check(name)
            assert caught.value.scope is Scope.REGION
        quote = await user.provider(allowed_contexts="all").offers(Resources(), 1)
    assert [(offer.region, bool(offer.shape)) for offer in quote.offers] == [(CONTEXT, True), ("silent", False)]
    closed, impostor = (each.reason for each in quote.ruled_out)
    assert "connection refused. Check the cluster" in closed
    assert "certificate verify failed" in impostor
    assert [each.busy for each in quote.ruled_out] == [True, False]
    quote = await user.provider(allowed_contexts=["silent"]).offers(Resources(region=CONTEXT), 1)
    assert quote.ruled_out[0].reason == "it is not in kubernetes.allowed_contexts"


@pytest.fixture
def notes(namespace):
    """Add a new kind of object, of which the server has no history, and give its API group."""
    group = f"{namespace.name}.invalid"
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": {"type": "object"}}}
    spec = {"group": group, "scope": "Cluster", "names": {"plural": "notes", "kind": "Note"}, "versions": [version]}
    kind = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    namespace.apply(kind | {"metadata": {"name": f"notes.{group}"}, "spec": spec})
    until(lambda: f"{group}/v1" in namespace.kubectl("api-versions"))
    yield group
    namespace.kubectl("delete", "crd", f"notes.{group}", "--wait=false")


async def test_a_watch_goes_on_after_a_410(user, notes, monkeypatch):
    api, path, events = KubeClient(user.context(), None).api, f"/apis/{notes}/v1/notes", []
    real = api.lines

    def outdated(path, query, silence):
        for line in real(path, query | ({} if events else {"resourceVersion": "1"}), silence):
            events.append(json.loads(line))
            yield line

    monkeypatch.setattr(api, "lines", outdated)
    api.call("POST", path, body={"apiVersion": f"{notes}/v1", "kind": "Note", "metadata": {"name": "first"}})
    cache = watch_cache(api, path, {}, lambda body: body["metadata"]["name"])
    await eventually(lambda: cache.snapshot() and events)
    assert events[0]["object"]["code"] == 410
    api.call("POST", path, body={"apiVersion": f"{notes}/v1", "kind": "Note", "metadata": {"name": "later"}})
    await eventually(lambda: "later" in cache.snapshot().values())
    api.call("DELETE", f"{path}/first")
    await eventually(lambda: list(cache.deleted.values()) == ["first"])
    assert list(cache.snapshot().values()) == ["later"]


async def test_what_was_left_behind_is_found_and_discarded(user, namespace):
    scratch = Attachment(path="/scratch", mount=VolumeMount(size="1Gi"))
    launch = await user.launch(ports=("80",), volumes=(scratch,))
    assert not namespace.get("services")

    async def open_to(*sources):
        openings = (Opening(("80",), sources),) if sources else ()
        rules = PortRules(declared=("80",), openings=openings, mode="loadbalancer")
        launch.machines = await launch.provider.open_ports(launch.order, launch.machines, rules, launch)
        (service,) = namespace.get("services").values()
        return service["spec"].get("loadBalancerSourceRanges")

    assert await open_to("198.51.100.0/24", "2001:db8::/32") == ["198.51.100.0/24", "2001:db8::/32"]
    assert await open_to() == ["192.0.2.0/32"]
    assert not launch.machines[0].endpoints
    assert await open_to(EVERYONE) is None
    balancer = json.dumps({"status": {"loadBalancer": {"ingress": [{"hostname": "front.invalid"}]}}})
    namespace.kubectl("patch", "service", launch.order.name, "--subresource=status", "-p", balancer)
    assert (await launch.machine_status()).machine.endpoints == {"80": "front.invalid:80"}
    found = (await launch.provider.list_resources()).resources
    assert {(each.kind, each.home_id) for each in found} == {("machine", "home"), ("disk", "home"), ("address", "home")}
    await asyncio.gather(*map(launch.provider.delete_resource, found))
    await eventually(lambda: not namespace.get("pods,pvc,services"))
