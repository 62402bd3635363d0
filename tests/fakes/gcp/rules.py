"""How Compute Engine refuses, filters and pages, and what its documentation forbids beyond the schema."""

import re

ROOT = "https://www.googleapis.com/compute/v1"
_NAME = "[a-z]([-a-z0-9]{0,61}[a-z0-9])?"
_BUILT_IN_GPUS = ("a2", "a3", "a4", "g2", "g4")
_ATTACHABLE = [f"nvidia-tesla-{card}" for card in ("t4", "v100", "p100", "p4")]
_PERSISTENT = ("pd-standard", "pd-balanced", "pd-ssd")
_BOOT_DISKS = {
    "a3-ultragpu": ("hyperdisk-balanced",),
    "a4": ("hyperdisk-balanced",),
    "n4": ("hyperdisk-balanced",),
    "a3": ("pd-balanced", "pd-ssd", "hyperdisk-balanced"),
    "g2": ("pd-balanced", "pd-ssd"),
}


class Refusal(Exception):
    """The answer to a request, as opposed to the end of an operation."""

    def __init__(self, status, reason, message):
        self.status = status
        self.body = {"error": {"code": status, "message": message, "errors": [{"message": message, "reason": reason}]}}


def require(condition, message):
    if not condition:
        raise Refusal(400, "invalid", message)


def has_local_ssd(machine_type):
    return machine_type.startswith(("a2-ultragpu", "a3", "a4"))


def check_run_limit(scheduling):
    if limit := scheduling.get("maxRunDuration"):
        require(30 <= int(limit["seconds"]) <= 120 * 86400, "The run duration must be from 30 seconds to 120 days.")
        require(scheduling.get("instanceTerminationAction"), "A run duration needs a termination action.")


def check_instance(name, properties):
    machine_type, scheduling = properties["machineType"], properties.get("scheduling", {})
    cards = properties.get("guestAccelerators")
    require(all(re.fullmatch(_NAME, text) for text in (name, *properties["tags"]["items"])), "Invalid name or tag.")
    require("/" not in machine_type, "Instance properties take a machine type's name, not its URL.")
    for key, value in properties.get("labels", {}).items():
        require(re.fullmatch("[a-z][-_a-z0-9]{0,62}=[-_a-z0-9]{0,63}", f"{key}={value}"), f"Invalid label {key}.")
    for card in cards or ():
        require(machine_type.startswith("n1-") and card["acceleratorType"] in _ATTACHABLE, "Invalid accelerator.")
    check_run_limit(scheduling)
    is_spot = scheduling.get("provisioningModel") == "SPOT"
    if cards or is_spot or machine_type.startswith(_BUILT_IN_GPUS):
        require(scheduling.get("onHostMaintenance") == "TERMINATE", "This instance does not support live migration.")
    require(not is_spot or scheduling.get("automaticRestart") is False, "Spot VMs cannot restart automatically.")
    disk = properties["disks"][0]["initializeParams"]
    allowed = next((types for prefix, types in _BOOT_DISKS.items() if machine_type.startswith(prefix)), _PERSISTENT)
    require(disk["diskType"] in allowed, f"{disk['diskType']} disk type cannot be used by {machine_type} machine type.")
    require("provisionedIops" not in disk or disk["diskType"] not in _PERSISTENT, "This disk has no provisioned IOPS.")


def matches(item, expression):
    """The part of the filter language that is AND of `field = value` and `field:*`."""
    for term in re.findall(r"\(([^()]*)\)", expression) or filter(None, [expression]):
        found = re.fullmatch(r'([\w.-]+)(?::\*| = "?([^"]*)"?)', term)
        require(found, f"Invalid list filter expression '{expression}'.")
        value = item
        for part in found[1].split("."):
            value = value.get(part) if isinstance(value, dict) else None
        if value is None or found[2] not in (None, value):
            return False
    return True


def page(items, query, size):
    """Returns a page's items, and the field that leads to the next."""
    items = [item for item in items if matches(item, query.get("filter", ""))]
    start = int(query.get("pageToken", 0))
    return items[start : start + size], {"nextPageToken": str(start + size)} if items[start + size :] else {}
