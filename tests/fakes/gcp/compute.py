"""Compute Engine's state. A method `instances_get` answers `compute.instances.get`."""

import copy
import itertools
import uuid
from datetime import UTC, datetime, timedelta

from tests.fakes.cloud import Fault
from tests.fakes.gcp import rules
from tests.fakes.gcp.rules import ROOT, Refusal, require
from tests.support.nvidia_smi import cards

IMAGES = {
    "projects/ubuntu-os-cloud/global/images/family/ubuntu-2404-lts-amd64": 10,
    "projects/ubuntu-os-cloud/global/images/family/ubuntu-2404-lts-arm64": 10,
    "projects/deeplearning-platform-release/global/images/family/common-cu129-ubuntu-2404-nvidia-580": 50,
    "projects/ubuntu-os-accelerator-images/global/images/family/ubuntu-accelerator-2404-amd64-with-nvidia-580": 10,
}
SOLD_OUT = ("ZONE_RESOURCE_POOL_EXHAUSTED", "The zone does not have enough resources available to fulfill the request.")


def now():
    return datetime.now(UTC).isoformat(timespec="milliseconds")


class Compute:
    def __init__(self, bed):
        self._bed = bed
        self._ids = itertools.count(7_000_000_000_000_000_001)
        self.resources = {}  # By path: instances, disks, firewall rules and subnets.
        self.operations = {}
        self.pending = {}  # The work of an operation, which is done once the request has been answered.
        self.vms = {}  # By instance id.
        self.guest_attributes = {}  # By instance id and key.
        self.policies = {}  # By an instance's path.
        self.images = dict(IMAGES)
        self.project_metadata = {}
        self.profile_keys = {}  # OS Login's, by user name.
        self.failure = None  # The code and message with which creating and starting end.
        self.page_size = 2
        self.silent_zones = []

    def of_kind(self, kind, under=""):
        found = list(self.resources.items())
        return [item for path, item in found if item["kind"] == f"compute#{kind}" and path.startswith(under)]

    def add(self, kind, path, **fields):
        names = {"name": path.rpartition("/")[2], "id": str(next(self._ids)), "selfLink": f"{ROOT}/{path}"}
        self.resources[path] = {"kind": f"compute#{kind}", "creationTimestamp": now(), **names, **fields}
        return self.resources[path]

    def add_subnet(self, project, region, name, network, **fields):
        link = f"{ROOT}/projects/{project}/global/networks/{network}"
        self.add("subnetwork", f"projects/{project}/regions/{region}/subnetworks/{name}", network=link, **fields)

    def notice_poweroffs(self):
        for instance in self.of_kind("instance"):
            if instance["status"] == "RUNNING" and not self.vms[instance["id"]].is_on:
                self.halt(instance, "compute.instances.guestTerminate")

    def halt(self, instance, cause=None):
        self.vms[instance["id"]].power_off()
        instance |= {"status": "TERMINATED", "lastStopTimestamp": now(), "resourceStatus": {}}
        for access in instance["networkInterfaces"][0].get("accessConfigs", ()):
            access.pop("natIP", None)
        if cause:
            self._operation(_path(instance), cause, {}, lambda: None)

    def remove(self, instance):
        path = _path(instance)
        self.vms.pop(self.resources.pop(path)["id"]).destroy()
        self.policies.pop(path, None)
        disk = path.replace("/instances/", "/disks/")
        if instance["disks"][0]["autoDelete"]:
            del self.resources[disk]
        else:
            del self.resources[disk]["users"]

    def finish_operations(self):
        while self.pending:
            path = next(iter(self.pending))
            errors = self.pending.pop(path)()
            self.operations[path] |= {"status": "DONE", "endTime": now()}
            if errors:
                self.operations[path]["error"] = {"errors": [{"code": code, "message": text} for code, text in errors]}

    def projects_get(self, path, query, body):
        items = [{"key": key, "value": value} for key, value in self.project_metadata.items()]
        return {"kind": "compute#project", "name": path.split("/")[1], "commonInstanceMetadata": {"items": items}}

    def images_get(self, path, query, body):
        return {"kind": "compute#image", "diskSizeGb": str(_found(self.images, path))}

    def instances_get(self, path, query, body):
        return _found(self.resources, path)

    def instances_list(self, path, query, body):
        kind = path.rpartition("/")[2][:-1]
        return self._list(kind, self.of_kind(kind, path), query)

    def instances_aggregatedList(self, path, query, body):
        project, _, collection = path.partition("aggregated/")
        items, more = rules.page(self.of_kind(collection[:-1], project), query, self.page_size)
        scopes = {"zones/asia-east1-a": {"warning": {"code": "NO_RESULTS_ON_PAGE"}}}
        for item in items:
            scopes.setdefault(f"zones/{item['zone'].rpartition('/')[2]}", {collection: []})[collection].append(item)
        if self.silent_zones:
            require(query.get("returnPartialSuccess") == "true", "A zone is unavailable.")
            more["unreachables"] = [f"zones/{zone}" for zone in self.silent_zones]
        return {"kind": f"compute#{collection[:-1]}AggregatedList", "items": scopes, **more}

    def zoneOperations_get(self, path, query, body):
        return _found(self.operations, path)

    def zoneOperations_list(self, path, query, body):
        return self._list("operation", [item for key, item in self.operations.items() if key.startswith(path)], query)

    def instances_bulkInsert(self, path, query, body):
        paths = [path.replace("bulkInsert", name) for name in body["perInstanceProperties"]]
        properties = body["instanceProperties"]
        require(int(body["count"]) == len(paths), "The count must equal the number of names.")
        _found(self.resources, properties["networkInterfaces"][0]["subnetwork"])
        disk = properties["disks"][0]["initializeParams"]
        require(
            int(disk["diskSizeGb"]) >= _found(self.images, disk["sourceImage"]), "The disk is smaller than its image."
        )
        for one in paths:
            rules.check_instance(one.rpartition("/")[2], properties)
            self._check_free(one)

        def work():
            if failure := self._failure(creating=True):
                return [
                    ("VM_MIN_COUNT_NOT_REACHED", f"Requested minimum count of {len(paths)} VMs not created."),
                    failure,
                ]
            for one in paths:
                self._create(one, copy.deepcopy(properties))
            return None

        return self._operation(path, "bulkInsert", query, work)

    def instances_stop(self, path, query, body):
        instance = _found(self.resources, path.rpartition("/")[0])
        if rules.has_local_ssd(instance["machineType"].rpartition("/")[2]):
            require(
                "discardLocalSsd" in query, "VM has a Local SSD attached but an undefined value for discardLocalSsd."
            )
        return self._operation(_path(instance), "stop", query, lambda: self.halt(instance))

    def instances_start(self, path, query, body):
        instance = _found(self.resources, path.rpartition("/")[0])
        verb = path.rpartition("/")[2]
        require((verb == "resume") == (instance["status"] == "SUSPENDED"), f"The instance cannot {verb} in this state.")

        def work():
            if failure := self._failure(creating=False):
                return [failure]
            if instance["status"] != "RUNNING":
                self.vms[instance["id"]].power_on(new_address=True)
            return self._run(instance)

        return self._operation(_path(instance), verb, query, work)

    def instances_setMetadata(self, path, query, body):
        instance = _found(self.resources, path.rpartition("/")[0])
        if body.get("fingerprint") != instance["metadata"]["fingerprint"]:
            raise Refusal(412, "conditionNotMet", "Supplied fingerprint does not match current metadata fingerprint.")
        instance["metadata"] = body | {"fingerprint": uuid.uuid4().hex}
        self.vms[instance["id"]].user_data = next(item["value"] for item in body["items"] if item["key"] == "user-data")
        return self._operation(_path(instance), "setMetadata", query, lambda: None)

    def instances_setScheduling(self, path, query, body):
        instance = _found(self.resources, path.rpartition("/")[0])
        require(instance["status"] == "TERMINATED", "The instance must be stopped.")
        rules.check_run_limit(body)
        return self._operation(_path(instance), "setScheduling", query, lambda: instance.update(scheduling=body))

    def instances_getGuestAttributes(self, path, query, body):
        key = _found(self.resources, path.rpartition("/")[0])["id"], query["variableKey"]
        return {"kind": "compute#guestAttributes", "variableValue": _found(self.guest_attributes, key)}

    def instances_getIamPolicy(self, path, query, body):
        return self.policies.get(_path(_found(self.resources, path.rpartition("/")[0])), {"etag": "ACAB"})

    def instances_setIamPolicy(self, path, query, body):
        if body["policy"].get("etag") != self.instances_getIamPolicy(path, query, None)["etag"]:
            raise Refusal(409, "aborted", "There were concurrent policy changes.")
        self.policies[path.rpartition("/")[0]] = body["policy"] | {"etag": uuid.uuid4().hex}
        return self.instances_getIamPolicy(path, query, None)

    def instances_delete(self, path, query, body):
        instance = _found(self.resources, path)
        if Fault.TEARDOWN_FAILS in self._bed.faults:
            return self._operation(path, "delete", query, lambda: [("INTERNAL_ERROR", "Internal error.")])
        return self._operation(path, "delete", query, lambda: self.remove(instance))

    def disks_delete(self, path, query, body):
        if _found(self.resources, path).get("users"):
            raise Refusal(400, "resourceInUseByAnotherResource", f"The resource '{path}' is already being used.")
        return self._operation(path, "delete", query, lambda: self.resources.pop(path) and None)

    def firewalls_insert(self, path, query, body):
        path = f"{path}/{body['name']}"
        self._check_free(path)
        require(body["network"].startswith(path.partition("/global")[0]), "The network is of another project.")
        return self._operation(path, "insert", query, lambda: self.add("firewall", path, **body) and None)

    def firewalls_patch(self, path, query, body):
        rule = _found(self.resources, path)
        return self._operation(path, "patch", query, lambda: rule.update(body))

    images_getFromFamily = images_get
    firewalls_get = instances_get
    disks_list = subnetworks_list = instances_list
    disks_aggregatedList = instances_aggregatedList
    globalOperations_get = zoneOperations_get
    instances_resume = instances_start
    firewalls_delete = disks_delete

    def _failure(self, creating):
        if creating and Fault.UNKNOWN_ERROR in self._bed.faults:
            return ("MOON_PHASE_UNSUITABLE", "Not tonight.")
        return SOLD_OUT if Fault.SOLD_OUT in self._bed.faults else self.failure

    def _check_free(self, path):
        if path in self.resources:
            raise Refusal(409, "alreadyExists", f"The resource '{path}' already exists")

    def _list(self, kind, items, query):
        items, more = rules.page(items, query, self.page_size)
        return {"kind": f"compute#{kind}List", **({"items": items} if items else {}), **more}

    def _operation(self, target, kind, query, work):
        scope = "/".join(target.split("/")[: 4 if "/zones/" in target else 3])
        path = f"{scope}/operations/operation-{uuid.uuid4()}"
        operation = {"kind": "compute#operation", "name": path.rpartition("/")[2], "selfLink": f"{ROOT}/{path}"}
        operation |= {"operationType": kind, "status": "RUNNING", "insertTime": now()}
        if target in self.resources:
            operation["targetId"] = self.resources[target]["id"]
        if "requestId" in query:
            require(uuid.UUID(query["requestId"]).int, "The zero UUID is not supported.")
            operation["clientOperationId"] = query["requestId"]
        self.operations[path], self.pending[path] = operation, work
        return operation

    def _create(self, path, properties):
        zone = f"{ROOT}/{path.partition('/instances/')[0]}"
        metadata = {item["key"]: item["value"] for item in properties["metadata"]["items"]}
        if (self.project_metadata | metadata).get("enable-oslogin", "").lower() == "true":
            user, key = next(iter(self.profile_keys.items()), ("nobody", ""))
        else:
            user, _, key = metadata["ssh-keys"].partition(":")
        vm = self._bed.rack.create(path.rpartition("/")[2], user, key, _gpus(properties))
        vm.run_user_data(metadata.get("user-data", ""))
        disk = properties["disks"][0].pop("initializeParams")
        properties["machineType"] = f"{zone}/machineTypes/{properties['machineType']}"
        properties["metadata"]["fingerprint"] = uuid.uuid4().hex
        instance = self.add("instance", path, zone=zone, **properties)
        self.vms[instance["id"]] = vm
        self._run(instance)
        disk |= {"type": f"{zone}/diskTypes/{disk.pop('diskType')}", "sizeGb": disk.pop("diskSizeGb")}
        self.add("disk", path.replace("/instances/", "/disks/"), zone=zone, users=[instance["selfLink"]], **disk)

    def _run(self, instance):
        interface = instance["networkInterfaces"][0]
        interface["networkIP"] = self.vms[instance["id"]].address
        for access in interface.get("accessConfigs", ()):
            access["natIP"] = interface["networkIP"]
        instance |= {"status": "RUNNING", "lastStartTimestamp": now()}
        if limit := instance["scheduling"].get("maxRunDuration"):
            at = datetime.now(UTC) + timedelta(seconds=int(limit["seconds"]))
            instance["resourceStatus"] = {"scheduling": {"terminationTimestamp": at.isoformat()}}


def _path(resource):
    return resource["selfLink"].removeprefix(f"{ROOT}/")


def _found(table, path):
    if path not in table:
        raise Refusal(404, "notFound", f"The resource '{path}' was not found")
    return table[path]


def _gpus(properties):
    for card in properties.get("guestAccelerators", ()):
        return cards(card["acceleratorType"].rpartition("-")[2].upper(), card["acceleratorCount"])
    built_in = {"g2-standard-4": ("L4", 1), "a3-megagpu-8g": ("H100", 8), "a4-highgpu-8g": ("B200", 8)}
    return cards(*built_in.get(properties["machineType"], ("", 0)))
