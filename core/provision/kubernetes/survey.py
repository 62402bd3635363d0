"""Finds what any skytui home has left in the namespaces that launches use."""

import contextlib
from typing import Literal

from core.provision.base import tags
from core.provision.contract import ProviderContext
from core.provision.kubernetes import claims, pod_status
from core.provision.kubernetes.accelerators import RESOURCES
from core.provision.kubernetes.place import CLOUD, Place, contexts
from core.remote.concurrency import each
from core.remote.kube.api import Json, Refused
from skytui.model.errors import ProviderError
from skytui.model.infra import CloudResource, ResourceListing

_MARKED = {"labelSelector": tags.HOME}
_KINDS = {"machine": "pods", "address": "services", "disk": claims.KIND, "volume": claims.KIND}


async def list_resources(context: ProviderContext) -> ResourceListing:
    found = await each(_survey(context, name) for name in contexts(context))
    # Two contexts may lead to one namespace.
    by_place = {place_id: resources for place_id, resources in found if not isinstance(resources, str)}
    return ResourceListing(
        resources=tuple(resource for resources in by_place.values() for resource in resources),
        problems=tuple(problem for _, problem in found if isinstance(problem, str)),
    )


async def delete_resource(context: ProviderContext, resource: CloudResource) -> None:
    namespace, _, name = resource.id.partition("/")
    place = Place(context, resource.region, namespace)
    await place.delete(_KINDS[resource.kind], name)
    if resource.kind == "machine":
        await place.delete_if_made("secrets", resource.made_for)


async def _survey(context: ProviderContext, name: str) -> tuple[str, list[CloudResource] | str]:
    try:
        place = Place(context, name)
        found = [_pod(place, pod) for pod in await place.all("pods", _MARKED)]
        with contextlib.suppress(Refused):  # A user who may not list them has made none.
            found += [_claim(place, claim) for claim in await place.all(claims.KIND, _MARKED)]
        with contextlib.suppress(Refused):
            services = await place.all("services", _MARKED)
            found += [_resource(place, each, kind="address", detail=each["spec"]["type"]) for each in services]
    except ProviderError as error:
        return name, f"{CLOUD}/{name}: {error}"
    return place.id, found


def _pod(place: Place, pod: Json) -> CloudResource:
    requests = pod_status.sizes(pod, "requests")
    sizes = [f"{name} {requests[name]}" for name in ("cpu", *RESOURCES) if name in requests]
    return _resource(place, pod, kind="machine", detail=", ".join(["pod", *sizes, pod["status"]["phase"].lower()]))


def _claim(place: Place, claim: Json) -> CloudResource:
    detail = f"claim, {claim['spec']['resources']['requests']['storage']}"
    ephemeral = tags.CLUSTER_ID in claim["metadata"]["labels"]
    return _resource(place, claim, kind="disk" if ephemeral else "volume", detail=detail)


def _resource(
    place: Place, body: Json, kind: Literal["machine", "disk", "address", "volume"], detail: str
) -> CloudResource:
    metadata = body["metadata"]
    return CloudResource(
        cloud=CLOUD,
        region=place.name,
        kind=kind,
        id=f"{place.namespace}/{metadata['name']}",
        name=metadata["name"],
        detail=detail,
        created_at=pod_status.seconds(metadata["creationTimestamp"]),
        **tags.provenance(metadata["labels"]),
    )
