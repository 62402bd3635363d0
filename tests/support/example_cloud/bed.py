"""Acme's API on loopback, with test-bed hosts for servers. It is not in tests/fakes, since no engine knows Acme."""

import uuid

import msgspec

from core.provision.registry import PROVIDERS
from skytui.model.cloud_settings.rest_clouds import RestCloudSettings
from skytui.model.settings import Settings
from tests.fakes.rest_cloud import Refusal, RestBed
from tests.support import providers

HOURLY = 0.4
_NEXT_STATUS = {"starting": "running", "stopping": "stopped"}


class Account:
    """A change of status finishes only after one request has seen it in progress. A page has one server."""

    def __init__(self, bed):
        self._bed = bed
        self.servers, self.vms = {}, {}

    def get_plan(self, request, id):
        return 200, {"hourly": HOURLY, "available_in": list(self._bed.regions)}

    def create(self, request):
        wanted, id = request.json, uuid.uuid4().hex
        self.vms[id] = self._bed.rack.create(wanted["name"], "ubuntu", wanted["ssh_key"])
        self.servers[id] = wanted | {"id": id, "status": "starting", "hourly": HOURLY}
        return 201, self.servers[id]

    def list_servers(self, request):
        ids = sorted(id for id in self.servers if id > request.args.get("after", ""))
        return 200, {"servers": [self._read(id) for id in ids[:1]], "next": ids[0] if ids[1:] else None}

    def get_server(self, request, id):
        return 200, self._read(id)

    def delete(self, request, id):
        self._server(id)["status"] = "deleting"
        return 204, None

    def stop(self, request, id):
        self._server(id)["status"] = "stopping"
        self.vms[id].power_off()
        return 204, None

    def start(self, request, id):
        self._server(id)["status"] = "starting"
        self.vms[id].power_on(new_address=True)
        return 204, None

    def remove(self, id):
        self.vms.pop(id).destroy()
        del self.servers[id]

    def _server(self, id):
        if id not in self.servers:
            raise Refusal(404, {"code": "not_found", "message": "No such server."})
        return self.servers[id]

    def _read(self, id):
        server = self._server(id)
        status = server["status"]
        reply = server | {"ip": self.vms[id].address if status == "running" else None}
        server["status"] = _NEXT_STATUS.get(status, status)
        if status == "deleting":
            self.remove(id)
        return reply


class Bed(RestBed):
    cloud = "acme"
    regions = ("north", "south")
    create_call, list_call, terminate_call = "create", "list_servers", "delete"
    prefix = "/v1"
    routes = {
        "GET /plans/{id}": "get_plan",
        "GET /servers": "list_servers",
        "POST /servers": "create",
        "GET /servers/{id}": "get_server",
        "DELETE /servers/{id}": "delete",
        "POST /servers/{id}/stop": "stop",
        "POST /servers/{id}/start": "start",
    }

    def __init__(self, box, rack, exits):
        super().__init__(box, rack, exits)
        rows = "".join(f"standard-8,,,8,32,{HOURLY},{region}\n" for region in self.regions)
        self.write_prices(f"InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,Price,Region\n{rows}")

    def register(self, monkeypatch):
        """Do in this process what a real cloud's lines in the registry and in `Settings` do."""
        monkeypatch.setitem(PROVIDERS, "acme", "tests.support.example_cloud.provider:AcmeProvider")
        section = ("acme", RestCloudSettings, RestCloudSettings(endpoint=self.url))
        with_acme = msgspec.defstruct("WithAcme", [section], bases=(Settings,))
        load = providers.load_settings
        monkeypatch.setattr(providers, "load_settings", lambda box: with_acme(**msgspec.structs.asdict(load(box))))

    def new_account(self):
        return Account(self)

    def write_key(self, key):
        (self.box.user_home / ".acme").mkdir(exist_ok=True)
        (self.box.user_home / ".acme" / "api_key").write_text(f"{key}\n")

    def refusal_for(self, fault):
        return Refusal(401 if fault.name == "EXPIRED" else 400, {"code": fault.name.lower(), "message": "Refused."})

    def throttle(self, call):
        self.refusals.setdefault(call, []).append(Refusal(429, None))

    def machines(self):
        return dict(self.account.vms)

    def leftovers(self):
        return [server["name"] for server in self.account.servers.values()]

    def delete_outside(self, provider_id):
        self.account.remove(provider_id)
