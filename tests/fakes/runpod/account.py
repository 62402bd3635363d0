"""One RunPod account's state, and its answers."""

import json
import secrets
import time
from http import HTTPStatus

from werkzeug.wrappers import Response

from tests.fakes.cloud import Fault
from tests.fakes.network_disk import NetworkDisk
from tests.fakes.rest_cloud import Refusal
from tests.fakes.runpod.pod import Pod

_THEN = "2026-01-01T00:00:00Z"


def _version(text):
    return tuple(map(int, text.split(".")))


def refusal(status, detail, **options):
    return Refusal(status, {"title": HTTPStatus(status).phrase, "status": status, "detail": detail}, **options)


def _held(things, key):
    if key not in things:
        raise refusal(404, "resource not found")
    return things[key]


class Account:
    def __init__(self, bed):
        self._bed = bed
        self.pods, self.registries, self.volumes, self.disks = {}, {}, {}, {}

    def list_gpus(self, request):
        gpu = {"pool": None, "manufacturer": "NVIDIA", "memory": 24, "secure": True, "community": False}
        gpu["maxCount"] = {"secure": 8, "community": 0}
        prices = {name: price for name, price in self._bed.prices.items() if not name.startswith("cpu")}
        gpus = [
            gpu | self._entry(request, name) | {"price": {"secure": price, "community": 0}}
            for name, price in prices.items()
        ]
        return 200, {"gpus": gpus}

    def list_cpus(self, request):
        price = {"securePerVcpu": self._bed.prices["cpu3g"], "serverlessPerVcpu": 0}
        cpu = {"group": "CPU3", "vcpu": {"min": 2, "max": 32}, "ramGbPerVcpu": 4, "price": price}
        return 200, {"cpus": [cpu | self._entry(request, "cpu3g")]}

    def create_pod(self, request):
        wanted = request.json
        if ("gpu" in wanted) == ("cpu" in wanted):
            raise refusal(400, "exactly one of gpu or cpu must be set")
        hardware = wanted.get("gpu") or wanted["cpu"]
        count = hardware.get("count") or hardware["vcpuCount"]
        if "cpu" in wanted and wanted["disk"] > 10 * count:
            raise refusal(400, f"Container Disk must be less than or equal to {10 * count}")
        registry = _held(self.registries, wanted["registry"]) if "registry" in wanted else {}
        mounts = {each["volumeId"]: each["path"] for each in wanted.get("mounts", {}).get("network", ())}
        _held(self._bed.stock, hardware["id"])
        stock = self._stock(hardware["id"], hardware.get("minCudaVersion"))
        places = [place for place in wanted.get("dataCenterIds") or stock if stock.get(place, "NONE") != "NONE"]
        places = [place for place in places if all(_held(self.volumes, each)["dataCenter"] == place for each in mounts)]
        if not places or Fault.SOLD_OUT in self._bed.faults:
            raise refusal(400, "There are no longer any instances available with the requested specifications.")
        pod = Pod(self._bed, wanted, places[0], count * self._bed.prices[hardware["id"]])
        self.pods[pod.id] = pod
        for volume, path in mounts.items():
            self.disks[volume].mount(pod.vm, path, "root")
        described, image = pod.seen(), self._bed.images.get(wanted["image"])
        if image is None or image.get("login") not in (None, (registry.get("username"), registry.get("password"))):
            pod.system_log.append(f"error pulling image: pull access denied for {wanted['image']}")
        elif "pull" in image:
            pod.system_log = image["pull"]
        elif _version(hardware.get("minCudaVersion", "0")) < _version(image.get("cuda", "0")):
            pod.system_log.append(f"requirement error: unsatisfied condition: cuda>={image['cuda']}, please update")
        else:
            pod.run(image)
        return 201, described

    def list_pods(self, request):
        first, size = int(request.args.get("cursor", 0)), self._bed.page_size
        if Fault.LISTING_PARTIAL in self._bed.faults:
            if first:
                raise refusal(400, "invalid cursor")
            return 200, {"pods": [], "pagination": {"hasNextPage": True, "nextCursor": "1"}}
        pods = [pod for pod in self.pods.values() if time.time() - pod.born >= self._bed.lag]
        more = first + size < len(pods)
        page = [pod.seen(in_listing=True) for pod in pods[first : first + size]]
        return 200, {
            "pods": page,
            "pagination": {"hasNextPage": more, "nextCursor": str(first + size) if more else None},
        }

    def get_pod(self, request, id):
        return 200, _held(self.pods, id).seen()

    def delete_pod(self, request, id):
        pod = _held(self.pods, id)
        for disk in self.disks.values():
            disk.release(pod.vm)
        pod.vm.destroy()
        del self.pods[id]
        return 204, None

    def act_on_pod(self, request, id):
        assert request.json == {"action": "stop"}
        _held(self.pods, id).stop()
        return 200, self.pods[id].seen()

    def pod_logs(self, request, id):
        events = [
            {"source": source, "line": line, "ts": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(second))}
            for second, (source, line) in enumerate(_held(self.pods, id).log())
        ][-int(request.args["tail"]) :]

        def stream():
            yield "".join(f"id: {_THEN}\ndata: {json.dumps(event)}\n\n" for event in events)
            self._bed.logs_end.wait()

        return Response(stream(), mimetype="text/event-stream")

    def list_registries(self, request):
        return 200, {"registries": [{"id": each, "name": found["name"]} for each, found in self.registries.items()]}

    def create_registry(self, request):
        made = {"id": secrets.token_hex(8), "name": request.json["name"]}
        self.registries[made["id"]] = request.json
        return 201, made

    def delete_registry(self, request, id):
        if id not in self.registries:
            raise refusal(400, "failed to delete registry credential")
        if any(pod.request.get("registry") == id for pod in self.pods.values()):
            raise refusal(400, "registry credential is in use by a pod")
        del self.registries[id]
        return 204, None

    def list_volumes(self, request):
        return 200, {"networkVolumes": list(self.volumes.values())}

    def create_volume(self, request):
        if not any(request.json["dataCenter"] in places for places in self._bed.stock.values()):
            raise refusal(400, "data center not found")
        return 201, self.add_volume(**request.json)

    def add_volume(self, **fields):
        made = fields | {"id": secrets.token_hex(5), "type": "STANDARD"}
        self.volumes[made["id"]], self.disks[made["id"]] = made, NetworkDisk(self._bed)
        return made

    def delete_volume(self, request, id):
        _held(self.volumes, id)
        if self.disks[id].mounts:
            raise refusal(400, "the volume is attached to a pod")
        del self.volumes[id]
        return 204, None

    def _stock(self, hardware, least_cuda):
        too_old = [place for place, cuda in self._bed.cuda.items() if _version(cuda) < _version(least_cuda or "0")]
        return {place: "NONE" if place in too_old else level for place, level in self._bed.stock[hardware].items()}

    def _entry(self, request, hardware):
        if ("include" in request.args) != ("product" in request.args):
            raise refusal(400, "product is required with include=AVAILABILITY, and valid only with it")
        stock = self._stock(hardware, request.args.get("minCudaVersion"))
        places = [{"id": name, "name": name, "availability": level} for name, level in stock.items()]
        return {"id": hardware, "name": hardware} | ({"dataCenters": places} if places and request.args else {})
