"""RunPod's REST API v2 on loopback. Its pods are test-bed hosts that run the command they are given."""

import re
import threading

from werkzeug.serving import make_server
from werkzeug.wrappers import Request, Response

from tests.fakes import openapi
from tests.fakes.cloud import Fault
from tests.fakes.rest_cloud import RestBed
from tests.fakes.runpod.account import Account, refusal
from tests.support.hosts import address

SPEC = "runpod-rest-v2-openapi.json"
_PRICES = """\
InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,Price,Region,AvailabilityZone
cpu3g-8-32,,,8,32,0.32,CA,CA-MTL-1
cpu3g-8-32,,,8,32,0.32,RO,EU-RO-1
1x_RTX4090_SECURE,RTX4090,1,16,62,0.69,CA,CA-MTL-1
2x_RTX4090_SECURE,RTX4090,2,32,124,1.38,CA,CA-MTL-1
1x_H100-SXM_SECURE,H100-SXM,1,20,125,2.69,RO,EU-RO-1
"""


def allow_later_additions(document):
    """What the live API has gained since the file was written."""
    schemas, words = document["components"]["schemas"], {"type": "array", "items": {"type": "string"}}
    schemas["BaseContainerConfig"]["properties"] |= {"entrypoint": words, "cmd": words}
    least = {"type": "integer", "minimum": 1}
    schemas["CreateGpuConfig"]["allOf"][1]["properties"] |= {"minRamPerGpu": least, "minVcpuCountPerGpu": least}
    schemas["GpuConfig"]["properties"] |= {"vcpuCount": least, "memory": least}
    paging = {"nextCursor": {"type": ["string", "null"]}, "hasNextPage": {"type": "boolean"}}
    schemas["ListPodsResponse"]["properties"]["pagination"] = {"type": "object", "properties": paging}
    document["paths"]["/v2/pods"]["get"]["parameters"] += [
        {"name": "cursor", "schema": {"type": "string"}},
        {"name": "limit", "schema": {"type": "integer"}},
    ]


class Bed(RestBed):
    cloud = "runpod"
    regions = ("CA", "RO")
    create_call, list_call, terminate_call = "create_pod", "list_pods", "delete_pod"
    prefix = "/v2"
    routes = {
        "GET /catalog/gpus": "list_gpus",
        "GET /catalog/cpus": "list_cpus",
        "GET /pods": "list_pods",
        "POST /pods": "create_pod",
        "GET /pods/{id}": "get_pod",
        "DELETE /pods/{id}": "delete_pod",
        "POST /pods/{id}/action": "act_on_pod",
        "GET /pods/{id}/logs": "pod_logs",
        "GET /registries": "list_registries",
        "POST /registries": "create_registry",
        "DELETE /registries/{id}": "delete_registry",
        "GET /network-volumes": "list_volumes",
        "POST /network-volumes": "create_volume",
        "DELETE /network-volumes/{id}": "delete_volume",
    }

    def __init__(self, box, rack, exits):
        self.contract = openapi.contract(SPEC, allow_later_additions)
        self.page_size = 100
        self.pod_key_works_with = set()  # Of "delete_pod" and "act_on_pod" in REST, and "podTerminate" and "podStop".
        self.read_only_keys = set()
        self.prices = {"cpu3g": 0.04, "NVIDIA GeForce RTX 4090": 0.69, "NVIDIA H100 80GB HBM3": 2.69}
        self.stock = {hardware: {"CA-MTL-1": "HIGH", "EU-RO-1": "LOW"} for hardware in self.prices}
        self.cuda = {}  # The newest that a data centre's drivers run, where they are old.
        # Each may have `env`, `cuda`, `login`, a `build` script, and the log of a `pull` that never ends.
        self.images = {"runpod/base:1.0.2-ubuntu2404": {}}
        self.logs_end = threading.Event()  # RunPod's never do, which costs each reading a pause.
        self.logs_end.set()
        exits.callback(self.logs_end.set)
        self._for_pods = None
        super().__init__(box, rack, exits)
        box.always_configure(runpod={"endpoint": self.url})
        self.write_prices(_PRICES)

    @property
    def address_for_pods(self):
        """Their loopback is their own, so they reach the API by the test bed's bridge."""
        if not self._for_pods:
            self._for_pods = make_server(address(254), 0, self.serve_pods, threaded=True)
            threading.Thread(target=self._for_pods.serve_forever, args=(0.05,), daemon=True).start()
            self.exits.callback(self._for_pods.shutdown)
        return address(254), self._for_pods.port

    def new_account(self):
        return Account(self)

    def write_key(self, key):
        (self.box.user_home / ".runpod").mkdir(exist_ok=True)
        (self.box.user_home / ".runpod" / "config.toml").write_text(f'[default]\napi_key = "{key}"\n')

    def refusal_for(self, fault):
        return {
            Fault.EXPIRED: refusal(401, "invalid bearer token"),
            Fault.UNKNOWN_ERROR: refusal(418, "a solar flare"),
            Fault.LISTING_404: refusal(404, "resource not found"),
            Fault.TEARDOWN_FAILS: refusal(409, "the pod is locked"),
        }[fault]

    def account_for(self, key, call, arguments):
        if key in self.read_only_keys and not call.startswith(("get_", "list_")):
            raise refusal(403, "access denied")
        pod = self.account.pods.get(arguments.get("id"))
        if not pod or key != pod.key:
            return super().account_for(key, call, arguments)
        if call not in self.pod_key_works_with:
            raise refusal(403, "access denied")
        return self.account

    def throttle(self, call):
        self.refusals.setdefault(call, []).append(refusal(429, "too many requests", documented=False))

    def machines(self):
        with self.lock:
            return {pod.id: pod.vm for pod in self.account.pods.values()}

    def leftovers(self):
        with self.lock:
            pods = [pod.request["name"] for pod in self.account.pods.values()]
            return pods + [registry["name"] for registry in self.account.registries.values()]

    def delete_outside(self, provider_id):
        with self.lock:
            self.account.delete_pod(None, provider_id)

    def stop_outside(self, provider_id):
        with self.lock:
            self.account.pods[provider_id].stop()

    def serve_pods(self, environ, start_response):
        request = Request(environ)
        if request.path != "/graphql":
            return self.application(environ, start_response)
        pattern = r'mutation \{ (podTerminate|podStop)\(input: \{podId: "(\w+)"\}\) (\{ id \} )?\}'
        call, pod_id, selection = re.fullmatch(pattern, request.json["query"]).groups()
        assert bool(selection) == (call == "podStop"), "only podStop returns an object"
        pod = self.account.pods[pod_id]
        allowed = call in self.pod_key_works_with and request.headers["Authorization"] == f"Bearer {pod.key}"
        if allowed:
            (self.stop_outside if call == "podStop" else self.delete_outside)(pod.id)
        answer = f'{{"data": {{"{call}": null}}}}' if allowed else '{"errors": [{"message": "Unauthorized"}]}'
        return Response(answer, mimetype="application/json")(environ, start_response)
