"""Lambda Cloud's API on loopback, with test-bed hosts for instances."""

from tests.fakes import openapi
from tests.fakes.cloud import Fault
from tests.fakes.lambda_cloud.account import TYPES, Account, refusal
from tests.fakes.rest_cloud import RestBed
from tests.support.hosts import address

SPEC = "lambda-cloud-openapi.json"


class Bed(RestBed):
    cloud = "lambda"
    regions = ("us-east-1", "us-west-1")
    create_call, list_call, terminate_call = "launch", "list_instances", "terminate"
    prefix = "/api/v1"
    routes = {
        "GET /instance-types": "list_types",
        "GET /images": "list_images",
        "GET /instances": "list_instances",
        "GET /instances/{id}": "get_instance",
        "POST /instance-operations/launch": "launch",
        "POST /instance-operations/terminate": "terminate",
        "GET /ssh-keys": "list_keys",
        "POST /ssh-keys": "add_key",
        "GET /firewall-rules": "list_rules",
        "GET /firewall-rulesets": "list_rulesets",
        "POST /firewall-rulesets": "create_ruleset",
        "PATCH /firewall-rulesets/{id}": "update_ruleset",
        "DELETE /firewall-rulesets/{id}": "delete_ruleset",
        "GET /file-systems": "list_filesystems",
        "POST /filesystems": "create_filesystem",
        "DELETE /filesystems/{id}": "delete_filesystem",
    }

    def __init__(self, box, rack, exits):
        self.contract = openapi.contract(SPEC)
        self.launch_interval = 0  # Sooner launches get a 429.
        self.boot_time = 0
        self.stock = {name: list(self.regions) for name in TYPES}
        self.cents = {name: kind.cents for name, kind in TYPES.items()}
        super().__init__(box, rack, exits)
        box.always_configure(**{"lambda": {"endpoint": self.url, "request_interval": 0, "launch_interval": 0}})
        rows = [
            f"{name},{kind.gpu},{kind.gpus or ''},{kind.cpus},{kind.memory},{kind.cents / 100},{region}\n"
            for name, kind in TYPES.items()
            for region in self.regions
        ]
        self.write_prices(
            "InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,Price,Region\n" + "".join(rows)
        )

    def give_node_key(self, account=None):
        """An instance's loopback is its own, so the API moves to an address that instances reach too."""
        if self.rack.hosts and "127.0.0.1" in self.url:
            self.url = self.serve(self.application, host=address(254)) + self.prefix
            self.box.always_configure(**{"lambda": {"endpoint": self.url}})
        return super().give_node_key(account)

    def new_account(self):
        return Account(self)

    def write_key(self, key):
        (self.box.user_home / ".lambda_cloud").mkdir(exist_ok=True)
        (self.box.user_home / ".lambda_cloud" / "lambda_keys").write_text(f"api_key = {key}\n")

    def refusal_for(self, fault):
        return {
            Fault.EXPIRED: refusal(401, "global/invalid-api-key", "API key was invalid, expired, or deleted."),
            Fault.UNKNOWN_ERROR: refusal(400, "launch/solar-flare", "A solar flare.", documented=False),
            Fault.LISTING_404: refusal(404, "global/not-found", "The requested resource was not found."),
            Fault.TEARDOWN_FAILS: refusal(400, "provider/busy", "The host is busy.", documented=False),
        }[fault]

    def throttle(self, call):
        too_many = refusal(429, "global/rate-limited", "Too many requests.", documented=False)
        self.refusals.setdefault(call, []).append(too_many)

    def machines(self):
        with self.lock:
            return {each.id: each.vm for each in self.account.instances.values() if each.status != "terminating"}

    def leftovers(self):
        with self.lock:
            instances = [self.account.instances[each].request["name"] for each in self.machines()]
            return instances + [ruleset["name"] for ruleset in self.account.rulesets.values()]

    def delete_outside(self, provider_id):
        with self.lock:
            self.account.end(provider_id)
            del self.account.instances[provider_id]
