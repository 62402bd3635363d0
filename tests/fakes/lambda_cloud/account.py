"""One Lambda account's state, and its answers."""

import json
import time
import uuid
from dataclasses import dataclass, field
from typing import NamedTuple

from werkzeug.wrappers import Response

from tests.fakes.cloud import Fault
from tests.fakes.network_disk import NetworkDisk
from tests.fakes.rest_cloud import Refusal
from tests.support.nvidia_smi import cards


class Kind(NamedTuple):
    cents: int
    cpus: int
    memory: int
    gpu: str = ""
    gpus: int = 0


TYPES = {
    "cpu_4x_general": Kind(20, 4, 16),
    "gpu_1x_a10": Kind(75, 30, 200, "A10", 1),
    "gpu_1x_h100_pcie": Kind(249, 26, 200, "H100", 1),
}
_THEN = "2026-01-01T00:00:00Z"
_ACTIONS = ("migrate", "rebuild", "restart", "cold_reboot", "terminate")
_ABSENT = "global/object-does-not-exist"
_INVALID = "global/invalid-parameters"


def refusal(status, code, message, **options):
    return Refusal(status, {"error": {"code": code, "message": message, "suggestion": ""}}, **options)


def _region(name):
    return {"name": name, "description": name}


def _ok(data):
    return 200, {"data": data}


def _held(things, key, status=404):
    if key not in things:
        raise refusal(status, _ABSENT, f"{key} does not exist.")
    return things[key]


@dataclass
class Instance:
    """It moves on from `booting` and `terminating` once it has been seen so."""

    id: str
    request: dict
    vm: object
    status: str = "booting"
    born: float = field(default_factory=time.time)

    def uses(self, thing):
        ids = [each["id"] for each in self.request.get("firewall_rulesets", ())]
        return thing in ids + [each["file_system_id"] for each in self.request.get("file_system_mounts", ())]


class Account:
    def __init__(self, bed):
        self._bed = bed
        self.instances, self.keys, self.rulesets, self.filesystems, self.disks = {}, {}, {}, {}, {}
        self.rules = [{"protocol": "tcp", "port_range": [22, 22], "source_network": "0.0.0.0/0", "description": "SSH"}]
        self.launches = []  # When each request that was not throttled came.

    def list_types(self, request):
        return _ok(
            {
                name: {
                    "instance_type": self._type(name),
                    "regions_with_capacity_available": list(map(_region, regions)),
                }
                for name, regions in self._bed.stock.items()
            }
        )

    def list_images(self, request):
        image = {
            "name": "Ubuntu",
            "description": "",
            "version": "1",
            "architecture": "x86_64",
            "family": "ubuntu-24-04",
        }
        image |= {"created_time": _THEN, "updated_time": _THEN}
        return _ok([image | {"id": f"image-{region}", "region": _region(region)} for region in self._bed.regions])

    def launch(self, request):
        wanted, region = request.json, request.json["region_name"]
        if self.launches and time.monotonic() - self.launches[-1] < self._bed.launch_interval:
            raise refusal(429, "global/rate-limited", "Too many requests.", documented=False)
        self.launches.append(time.monotonic())
        if len(wanted["ssh_key_names"]) != 1:
            raise refusal(400, _INVALID, "Exactly one SSH key must be specified.")
        key = _held(self.keys, wanted["ssh_key_names"][0])
        if any(
            _held(self.rulesets, each["id"])["region"]["name"] != region for each in wanted.get("firewall_rulesets", ())
        ):
            raise refusal(400, _INVALID, "The firewall ruleset is in another region.")
        mounts = {each["file_system_id"]: each["mount_point"] for each in wanted.get("file_system_mounts", ())}
        if any(_held(self.filesystems, each)["region"]["name"] != region for each in mounts):
            raise refusal(400, "instance-operations/launch/file-system-in-wrong-region", "It is in another region.")
        if Fault.SOLD_OUT in self._bed.faults or region not in _held(self._bed.stock, wanted["instance_type_name"]):
            code = "instance-operations/launch/insufficient-capacity"
            raise refusal(400, code, "Not enough capacity to fulfill launch request.")
        kind = TYPES[wanted["instance_type_name"]]
        vm = self._bed.rack.create(wanted["name"], "ubuntu", key["public_key"], cards(kind.gpu, kind.gpus))
        if self._bed.rack.hosts:
            vm.run_user_data(wanted.get("user_data", ""))
        instance = Instance(uuid.uuid4().hex, wanted, vm)
        for filesystem, path in mounts.items():
            self.disks[filesystem].mount(instance.vm, path, "ubuntu")
        self.instances[instance.id] = instance
        return _ok({"instance_ids": [instance.id]})

    def list_instances(self, request):
        listed = [each for each in self.instances.values() if time.time() - each.born >= self._bed.lag]
        if Fault.LISTING_PARTIAL in self._bed.faults:
            return Response(json.dumps({"data": []})[:-2], mimetype="application/json")
        return _ok([self._seen(each) for each in listed])

    def get_instance(self, request, id):
        return _ok(self._seen(_held(self.instances, id)))

    def terminate(self, request):
        instances = [_held(self.instances, each) for each in request.json["instance_ids"]]
        for instance in instances:
            self.end(instance.id)
        return _ok({"terminated_instances": [self._described(each) for each in instances]})

    def end(self, instance_id, status="terminating"):
        instance = self.instances[instance_id]
        for disk in self.disks.values():
            disk.release(instance.vm)
        instance.vm.destroy()
        instance.status = status

    def list_keys(self, request):
        return _ok(list(self.keys.values()))

    def add_key(self, request):
        if request.json["name"] in self.keys:
            raise refusal(400, _INVALID, "An SSH key of this name exists.")
        self.keys[request.json["name"]] = request.json | {"id": uuid.uuid4().hex}
        return _ok(self.keys[request.json["name"]])

    def list_rules(self, request):
        return _ok(self.rules)

    def list_rulesets(self, request):
        return _ok([ruleset | {"instance_ids": self._users(each)} for each, ruleset in self.rulesets.items()])

    def create_ruleset(self, request):
        made = {"id": uuid.uuid4().hex, "region": _region(request.json["region"]), "created": _THEN, "instance_ids": []}
        self.rulesets[made["id"]] = request.json | made
        return _ok(self.rulesets[made["id"]])

    def update_ruleset(self, request, id):
        _held(self.rulesets, id).update(request.json)
        return _ok(self.rulesets[id])

    def delete_ruleset(self, request, id):
        _held(self.rulesets, id)
        if self._users(id):
            raise refusal(400, "firewall-rulesets/firewall-ruleset-in-use", "Firewall ruleset is in use.")
        del self.rulesets[id]
        return _ok({})

    def list_filesystems(self, request):
        return _ok([found | {"is_in_use": bool(self._users(each))} for each, found in self.filesystems.items()])

    def create_filesystem(self, request):
        return _ok(self.add_filesystem(**request.json))

    def add_filesystem(self, name, region):
        if any(each["name"] == name for each in self.filesystems.values()):
            raise refusal(400, "global/duplicate", "A filesystem of this name exists.")
        made = {"id": uuid.uuid4().hex, "name": name, "region": _region(region), "mount_point": f"/lambda/nfs/{name}"}
        user = {"id": "u", "email": "user@example.com", "status": "active"}
        self.filesystems[made["id"]] = made | {"created": _THEN, "created_by": user, "is_in_use": False}
        self.disks[made["id"]] = NetworkDisk(self._bed)
        return self.filesystems[made["id"]]

    def delete_filesystem(self, request, id):
        _held(self.filesystems, id)
        if self._users(id):
            raise refusal(400, "filesystems/filesystem-in-use", "The filesystem is mounted.")
        del self.filesystems[id]
        return _ok({"deleted_ids": [id]})

    def _users(self, thing):
        return [each.id for each in self.instances.values() if each.uses(thing)]

    def _type(self, name):
        kind = TYPES[name]
        specs = {"vcpus": kind.cpus, "memory_gib": kind.memory, "storage_gib": 512, "gpus": kind.gpus}
        words = {"name": name, "description": name, "gpu_description": kind.gpu}
        return words | {"price_cents_per_hour": self._bed.cents[name], "specs": specs}

    def _seen(self, instance):
        described = self._described(instance)
        if instance.status == "terminating":
            del self.instances[instance.id]
        elif instance.status == "booting" and time.time() - instance.born >= self._bed.boot_time:
            instance.status = "active"
        return described

    def _described(self, instance):
        wanted, active = instance.request, instance.status == "active"
        return {
            "id": instance.id,
            "status": "unhealthy" if active and not instance.vm.is_on else instance.status,
            "region": _region(wanted["region_name"]),
            "instance_type": self._type(wanted["instance_type_name"]),
            "file_system_names": [],
            "actions": {action: {"available": True} for action in _ACTIONS},
            **{key: wanted[key] for key in ("name", "tags", "ssh_key_names", "firewall_rulesets") if key in wanted},
            **({"ip": instance.vm.address, "private_ip": instance.vm.address} if active else {}),
        }
