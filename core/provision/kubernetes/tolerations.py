"""Sizes pods with the tolerations that admission gives them, as webhooks and RuntimeClasses do."""

import contextlib
from collections.abc import Sequence

from msgspec.structs import replace

from core.provision.contract import Order
from core.provision.kubernetes import admission
from core.provision.kubernetes.manifest import Manifest
from core.provision.kubernetes.nodes import Node
from core.provision.kubernetes.place import CLOUD, Place
from core.provision.kubernetes.pod_config import untolerated
from core.provision.kubernetes.sizing import Sizing, sizings
from core.remote.concurrency import each
from core.remote.kube.api import Json, Refused
from skytui.model.errors import NoCapacity
from skytui.model.offer import Offer
from skytui.model.resources import Resources


async def admitted_sizings(place: Place, nodes: Sequence[Node] | None, wanted: Resources, count: int) -> list[Sizing]:
    """The server is asked, with a dry run, only if nothing but taints would rule the context out."""
    try:
        return sizings(place, nodes, wanted, count)
    except NoCapacity as refusal:
        try:
            hopes = sizings(place, [replace(node, taints=[]) for node in nodes or ()], wanted, count)
        except NoCapacity:
            raise refusal from None
    kinds = (sizing.kind and sizing.kind.name for sizing in hopes)
    given = dict(zip(kinds, await each(_tolerations(place, sizing, wanted) for sizing in hopes), strict=True))

    def as_admitted(node: Node) -> Node:
        kind = node.kind.name if node.kind and wanted.accelerator else None
        return replace(node, taints=untolerated(node.taints, given.get(kind, [])))

    return sizings(place, [as_admitted(node) for node in nodes or ()], wanted, count)


async def _tolerations(place: Place, sizing: Sizing, wanted: Resources) -> list[Json]:
    name, home_id, offer = "skytui-dry-run", place.context.home_id, Offer(cloud=CLOUD)
    order = Order(
        name=name,
        cluster_id=name,
        cluster=name,
        owner=name,
        home_id=home_id,
        offer=offer,
        resources=wanted,
        num_nodes=1,
    )
    manifest = Manifest(place, order, sizing, await admission.runtime_class(place, sizing), None)
    with contextlib.suppress(Refused):
        pod, _ = await admission.within_the_rules(lambda rules: place.dry_run("pods", manifest.pod(0, rules)))
        return list(pod["spec"].get("tolerations", ()))
    return []
