"""Lists what any skytui home has left in the namespaces that launches use, and deletes single objects."""

import contextlib
from typing import Literal

from core.provision.base import tags
from core.provision.contract import ProviderContext
from core.provision.kubernetes import pod_status, volumes
from core.provision.kubernetes.api import CLOUD, KubeClient, contexts
from core.provision.kubernetes.nodes import ACCELERATOR_RESOURCES
from core.remote.concurrency import each
from core.remote.kube.api import Json, Refused
from skytui.model.errors import ProviderError
from skytui.model.infra import CloudResource, ResourceListing

_LABELLED = {"labelSelector": tags.HOME}
_KINDS = {"machine": "pods", "address": "services", "disk": volumes.CLAIMS, "volume": volumes.CLAIMS}


async def list_resources(context: ProviderContext) -> ResourceListing:
    found = await each(_list_context(context, name) for name in contexts(context))
    # Two contexts may lead to one namespace.
    by_place = {place_id: resources for place_id, resources in found if not isinstance(resources, str)}
    return ResourceListing(
        resources=tuple(resource for resources in by_place.values() for resource in resources),
        problems=tuple(problem for _, problem in found if isinstance(problem, str)),
    )


async def delete_resource(context: ProviderContext, resource: CloudResource) -> None:
    namespace, _, name = resource.id.partition("/")
    place = KubeClient(context, resource.region, namespace)
    await place.delete(_KINDS[resource.kind], name)
    if resource.kind == "machine":
        await place.delete_if_made("secrets", resource.made_for)


async def _list_context(context: ProviderContext, name: str) -> tuple[str, list[CloudResource] | str]:
    try:
        place = KubeClient(context, name)
        found = [_pod(place, pod) for pod in await place.all("pods", _LABELLED)]
        with contextlib.suppress(Refused):  # A user who may not list them has made none.
            found += [_claim(place, claim) for claim in await place.all(volumes.CLAIMS, _LABELLED)]
        with contextlib.suppress(Refused):
            services = await place.all("services", _LABELLED)
            found += [_resource(place, each, kind="address", detail=each["spec"]["type"]) for each in services]
    except ProviderError as error:
        return name, f"{CLOUD}/{name}: {error}"
    return place.id, found


def _pod(place: KubeClient, pod: Json) -> CloudResource:
    requests = pod_status.sizes(pod, "requests")
    sizes = [f"{name} {requests[name]}" for name in ("cpu", *ACCELERATOR_RESOURCES) if name in requests]
    return _resource(place, pod, kind="machine", detail=", ".join(["pod", *sizes, pod["status"]["phase"].lower()]))


def _claim(place: KubeClient, claim: Json) -> CloudResource:
    detail = f"claim, {claim['spec']['resources']['requests']['storage']}"
    ephemeral = tags.CLUSTER_ID in claim["metadata"]["labels"]
    return _resource(place, claim, kind="disk" if ephemeral else "volume", detail=detail)


def _resource(
    place: KubeClient, body: Json, kind: Literal["machine", "disk", "address", "volume"], detail: str
) -> CloudResource:
    metadata = body["metadata"]
    return CloudResource(
        cloud=CLOUD,
        region=place.name,
        kind=kind,
        id=f"{place.namespace}/{metadata['name']}",
        name=metadata["name"],
        detail=detail,
        created_at=pod_status.timestamp(metadata["creationTimestamp"]),
        **tags.provenance(metadata["labels"]),
    )
