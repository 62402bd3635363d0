"""A cluster's `ports`, as one Service in front of its head pod."""

from collections.abc import Sequence

from core.provision import port_ranges, tags
from core.provision.contract import Order
from core.provision.kubernetes.manifest import RANK
from core.provision.kubernetes.place import Place
from core.remote.kube.api import Json
from skytui.model.errors import BadRequest, Scope

_TYPES = {"loadbalancer": "LoadBalancer", "nodeport": "NodePort", "clusterip": "ClusterIP"}


async def open_ports(place: Place, order: Order, head: Json, ports: Sequence[str]) -> Json | None:
    mode = place.settings.ports or "loadbalancer"
    if not ports or mode == "podip":
        return None
    if mode not in _TYPES:
        raise BadRequest("skytui makes no Ingress.", fix="Set kubernetes.ports to another mode.", scope=Scope.REGION)
    entries = [{"name": f"port-{number}", "port": number} for number in port_ranges.numbers(ports)]
    # With an owner it goes even if the pod is deleted outside skytui, and a load balancer costs money.
    owner = {"apiVersion": "v1", "kind": "Pod", "name": head["metadata"]["name"], "uid": head["metadata"]["uid"]}
    body = {
        "metadata": place.metadata(order.name, tags.of_order(order)) | {"ownerReferences": [owner]},
        "spec": {"type": _TYPES[mode], "selector": {tags.MADE_FOR: order.name, RANK: "0"}, "ports": entries},
    }
    service = await place.get("services", order.name) or await place.ensure("services", body)
    present = service["spec"]["ports"]
    if added := [entry for entry in entries if entry["port"] not in {each["port"] for each in present}]:
        return await place.patch("services", order.name, {"spec": {"ports": [*present, *added]}})
    return service


def endpoints(service: Json | None, head: Json, ports: Sequence[str] = ()) -> dict[str, str]:
    """Until a load balancer has an address, which on some clusters is for ever, the node's own port serves."""
    if service is None:
        return {str(number): _address(head["status"]["podIP"], number) for number in port_ranges.numbers(ports)}
    entrances = service.get("status", {}).get("loadBalancer", {}).get("ingress", ())
    balancer = next((each.get("hostname") or each.get("ip") for each in entrances), None)

    def address(entry: Json) -> str:
        if not balancer and entry.get("nodePort"):
            return _address(head["status"]["hostIP"], entry["nodePort"])
        return _address(balancer or service["spec"]["clusterIP"], entry["port"])

    return {str(entry["port"]): address(entry) for entry in service["spec"]["ports"]}


def _address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
