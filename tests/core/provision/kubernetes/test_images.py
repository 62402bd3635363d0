"""Images that lack something, users who are not root, and namespaces with rules, on a real Kubernetes."""

import asyncio
import base64

from core.provision.contract import MachineState, RegistryLogin
from core.provision.kubernetes.manifest import DEFAULT_IMAGE, with_registry
from skytui.model.errors import BadRequest, NoQuota
from tests.support.waiting import eventually

REGISTRY = """
import http.server
class Registry(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        print(self.headers["Authorization"], flush=True)
        self.send_response(404 if self.headers["Authorization"] else 401)
        self.send_header("WWW-Authenticate", 'Basic realm="test"')
        self.end_headers()
server = http.server.HTTPServer(("127.0.0.1", 0), Registry)
print(server.server_port, flush=True)
server.serve_forever()
"""


def as_user(uid):
    return {"pod_config": {"spec": {"securityContext": {"runAsUser": uid}}}}


async def test_what_an_image_lacks_is_installed_or_named(user):
    installed, bare, not_root, missing = await asyncio.gather(
        user.launch(image_id="docker:localhost/installable:test"),
        user.failure(BadRequest, image_id="localhost/bare:test"),
        user.failure(BadRequest, as_user(4321), image_id="localhost/installable:test"),
        user.failure(BadRequest, image_id="localhost/missing:1"),
    )
    assert await installed.run("python3 -c 'print(1)'") == "1\n"
    assert "node 0: installing what the image lacks: sshd ssh python3" in installed.log
    assert "lacks sshd ssh python3, and has no package manager. Use an image that has" in bare[0]
    assert "user 4321 may not install packages" in not_root[0]
    assert missing[0].startswith("Cannot pull the image localhost/missing:1: ")
    assert 'node 0: Pulling: Pulling image "localhost/missing:1"' in missing[1]


async def test_under_the_restricted_level_any_user_but_root_gets_a_home_and_a_terminal(user, namespace):
    namespace.kubectl("label", "namespace", namespace.name, "pod-security.kubernetes.io/enforce=restricted")
    known, unknown, nobody, root = await asyncio.gather(
        user.launch(image_id="localhost/nonroot:test"),
        user.launch(as_user(4321), nodes=2),
        user.launch(as_user(65534)),
        user.failure(BadRequest),
    )
    script = "test -t 0 && touch ~/file && echo $(id -un) $HOME $(toolkit)"
    assert [(await each.run(script, term_type="xterm")).strip() for each in (known, unknown, nobody)] == [
        "app /home/app from the toolkit",
        "skytui /.skytui-start/home from the toolkit",
        "nobody /.skytui-start/home from the toolkit",
    ]
    worker = unknown.machines[1]
    assert (await unknown.run(f"getent hosts {worker.id}")).split() == [worker.internal_address, worker.id]
    assert "image will run as root" in root[0]
    assert "set spec.securityContext.runAsUser" in root[0]


async def test_the_registry_gets_the_login_which_then_goes(user, namespace):
    container = {"name": "a", "image": "localhost/node:test", "command": ["python3", "-c", REGISTRY]}
    spec = {"hostNetwork": True, "terminationGracePeriodSeconds": 0, "containers": [container]}
    namespace.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "registry"}, "spec": spec})
    namespace.kubectl("wait", "--for=condition=Ready", "--timeout=60s", "pod/registry")
    server = "localhost:" + (await eventually(lambda: namespace.kubectl("logs", "registry"))).strip()
    launch = await user.order({"registry": RegistryLogin(server, "me", "swordfish")}, image_id=f"{server}/private:1")
    (error,) = await asyncio.gather(launch.create(), return_exceptions=True)
    assert "not found" in str(error)
    assert f"Basic {base64.b64encode(b'me:swordfish').decode()}" in namespace.kubectl("logs", "registry")
    assert "swordfish" not in repr((error, launch.log, launch.machines, namespace.get("pods")))
    await launch.terminate()
    assert not namespace.get("secrets")


async def test_a_quota_gets_its_limits_and_an_eviction_is_the_reason(user, namespace):
    quota = {"metadata": {"name": "small"}, "spec": {"hard": {"limits.memory": "300Mi"}}}
    namespace.apply({"apiVersion": "v1", "kind": "ResourceQuota", **quota})
    await eventually(lambda: namespace.get("quota")["small"].get("status", {}).get("used"))
    sidecar = {"name": "helper", "image": "localhost/node:test", "resources": {"limits": {"memory": "16Mi"}}}
    containers = [{"resources": {"requests": {"memory": "200Mi"}}}, sidecar]
    settings = {"pod_config": {"spec": {"containers": containers, "terminationGracePeriodSeconds": 1}}}
    launch = await user.launch(settings)
    pod = namespace.get("pods")[launch.machines[0].id]
    assert pod["spec"]["containers"][0]["resources"]["limits"]["memory"] == "200Mi"
    assert [(each["name"], each["restartPolicy"]) for each in pod["spec"]["initContainers"]] == [("helper", "Always")]
    assert (await user.failure(NoQuota, settings))[0].startswith("Exceeded quota: small, requested: limits.memory=")
    misspelt = await user.failure(BadRequest, {"pod_config": {"spec": {"tolerationz": []}}})
    assert 'unknown field "spec.tolerationz"' in misspelt[0]

    name = pod["metadata"]["name"]
    eviction = f'{{"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {{"name": "{name}"}}}}'
    namespace.kubectl(
        "create", f"--raw=/api/v1/namespaces/{namespace.name}/pods/{name}/eviction", "-f-", input=eviction
    )
    await eventually(lambda: not namespace.get("pods"))
    machine_status = await launch.machine_status()
    assert (machine_status.state, machine_status.reason) == (MachineState.GONE, "evicted: Eviction API: evicting")


def test_a_short_name_is_sent_with_its_registry():
    assert with_registry(DEFAULT_IMAGE) == f"docker.io/library/{DEFAULT_IMAGE}"
    assert with_registry("pytorch/pytorch:2.9") == "docker.io/pytorch/pytorch:2.9"
    for whole in ("nvcr.io/nvidia/pytorch:25.10", "localhost/a", "registry:5000/a"):
        assert with_registry(whole) == whole
