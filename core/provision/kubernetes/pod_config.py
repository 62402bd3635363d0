"""What the user's `pod_config` says about where a pod may run, and how large it is."""

from typing import Any

import msgspec
from msgspec import Struct, field

from core.provision.kubernetes.nodes import Node, quantity
from core.provision.kubernetes.place import Place
from skytui.config.pod_config import merge_pods
from skytui.model.errors import BadRequest, Scope

_Map = dict[str, Any]
_CPU_TAINT = "is_cpu_compute"  # CoreWeave adds a toleration for it to every pod without GPUs.


class _Resources(Struct):
    requests: dict[str, str | float] = {}
    limits: dict[str, str | float] = {}


class _Container(Struct, rename="camel"):
    resources: _Resources = field(default_factory=_Resources)
    security_context: _Map = {}


class _Toleration(Struct):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""

    def covers(self, taint: _Map) -> bool:
        matches = self.operator == "Exists" or self.value == taint.get("value", "")
        return matches and self.key in ("", taint["key"]) and self.effect in ("", taint["effect"])


class _Spec(Struct, rename="camel"):
    containers: list[_Container]
    init_containers: list[_Container] = []
    node_selector: dict[str, str] = {}
    tolerations: list[_Toleration] = []
    security_context: _Map = {}


class _Metadata(Struct):
    labels: dict[str, str] = {}


class _Pod(Struct):
    spec: _Spec
    metadata: _Metadata = field(default_factory=_Metadata)


class PodConfig:
    """Only the parts that we read are checked here. The API server checks the rest."""

    def __init__(self, place: Place) -> None:
        try:
            self._spec = msgspec.convert(
                merge_pods({"spec": {"containers": [{}]}}, place.settings.pod_config), _Pod
            ).spec
            resources = self._spec.containers[0].resources
            self.requests = {name: quantity(size) for name, size in (resources.limits | resources.requests).items()}
        except ValueError as error:
            message = f"kubernetes.pod_config is not a pod: {str(error).replace('$.', '')}."
            raise BadRequest(message, fix="Correct it.", scope=Scope.REGION) from None

    def admits(self, node: Node, resource: str | None) -> bool:
        """`resource` is the accelerator that the pod asks for, whose taint it tolerates."""
        tolerations = [*self._spec.tolerations, _Toleration(resource or _CPU_TAINT, "Exists")]
        tolerated = all(any(each.covers(taint) for each in tolerations) for taint in node.taints)
        return tolerated and self._spec.node_selector.items() <= node.labels.items()


def untolerated(taints: list[_Map], tolerations: list[_Map]) -> list[_Map]:
    held = msgspec.convert(tolerations, list[_Toleration])
    return [taint for taint in taints if not any(each.covers(taint) for each in held)]
