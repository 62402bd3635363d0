"""The properties that all machines of an order are made with."""

import math
import re
from collections.abc import Mapping

from core.provision.base import cloud_init, rented, tags
from core.provision.contract import Order
from core.provision.gcp import hardware
from core.provision.gcp.errors import Json
from core.provision.gcp.logins import Login
from core.provision.gcp.network import Subnet
from core.provision.gcp.tokens import SCOPE
from skytui.model.cloud_settings.gcp import GcpSettings

_TIME_TO_WIND_UP = 900  # The nodes end their jobs and flush their buckets first.
_LONGEST_RUN = 120 * 86400  # GCP takes no longer limit.


def properties(order: Order, settings: GcpSettings, project: str, subnet: Subnet, login: Login, boot: Json) -> Json:
    offer = order.offer
    # cloud-init joins these into one script, which the driver's may leave early.
    scripts = [cloud_init.PYTHON_HEADERS] + [hardware.CLOSED_DRIVER] * hardware.is_before_turing(offer)
    at_boot = {"bootcmd": scripts} if boot["sourceImage"] in hardware.GPU_IMAGES else {}
    metadata = login.metadata | {"user-data": cloud_init.user_data(order, **at_boot), "enable-guest-attributes": "TRUE"}
    if hardware.gpu_name(offer):
        metadata["install-nvidia-driver"] = "True"  # Older Deep Learning images come without one, and look for this.
    labels = legal_labels(settings.labels | order.resources.labels) | tags.of_order(order)
    account = service_account(settings, project)
    return {
        "machineType": offer.instance_type,
        "guestAccelerators": hardware.attached_gpus(offer),
        "disks": [{"boot": True, "autoDelete": True, "initializeParams": boot | {"labels": labels}}],
        "networkInterfaces": [_interface(order, settings, subnet)],
        "scheduling": scheduling(order, settings),
        "serviceAccounts": [{"email": account, "scopes": [SCOPE]}] if account else [],
        "metadata": {"items": [{"key": key, "value": value} for key, value in metadata.items()]},
        "labels": labels,
        "tags": {"items": [order.name]},
    }


def boot_disk(disk: hardware.Disk, image: str) -> Json:
    speed = {"provisionedIops": str(disk.iops), "provisionedThroughput": str(disk.throughput)} if disk.iops else {}
    return {"sourceImage": image, "diskType": disk.type, "diskSizeGb": str(disk.size_gb), **speed}


def legal_labels(labels: Mapping[str, str]) -> dict[str, str]:
    return {
        key: value
        for key, value in labels.items()
        if key[:1].isalpha()
        and all(re.fullmatch(r"[\w-]{0,63}", text) and text == text.lower() for text in (key, value))
    }


def service_account(settings: GcpSettings, project: str) -> str | None:
    name = rented.identity(settings.remote_identity)
    return name if not name or "@" in name else f"{name}@{project}.iam.gserviceaccount.com"


def _interface(order: Order, settings: GcpSettings, subnet: Subnet) -> Json:
    interface: Json = {"subnetwork": subnet.path}
    if settings.force_enable_external_ips or not settings.use_internal_ips:
        interface["accessConfigs"] = [{"type": "ONE_TO_ONE_NAT", "name": "External NAT"}]
    if settings.enable_gvnic or order.resources.network_tier == "best" or hardware.needs_gvnic(order.offer):
        interface["nicType"] = "GVNIC"
    return interface


def scheduling(order: Order, settings: GcpSettings) -> Json:
    budget = order.timers.budget if order.timers and settings.hard_budgets else None
    if budget is None or budget + _TIME_TO_WIND_UP > _LONGEST_RUN:
        return _interruptions(order)
    # It only stops the machine, since a disk may hold results and a preemption takes the same action.
    return _interruptions(order) | {
        "maxRunDuration": {"seconds": str(math.ceil(max(0, budget) + _TIME_TO_WIND_UP))},
        "instanceTerminationAction": "STOP",
        "onInstanceStopAction": {"discardLocalSsd": True},
    }


def _interruptions(order: Order) -> Json:
    if order.offer.spot:
        # Stopping keeps the disk, and with it the checkpoints.
        spot = {"provisioningModel": "SPOT", "instanceTerminationAction": "STOP"}
        return {**spot, "automaticRestart": False, "onHostMaintenance": "TERMINATE"}
    cannot_migrate = hardware.gpu_name(order.offer) or str(order.offer.instance_type).endswith("-metal")
    return {"onHostMaintenance": "TERMINATE"} if cannot_migrate else {}
