"""What each context could run. They are asked side by side, and one that is silent is waited for only once."""

from core.provision.contract import ProviderContext
from core.provision.kubernetes.nodes import Stock
from core.provision.kubernetes.place import CLOUD, Place, contexts
from core.provision.kubernetes.tolerations import admitted_sizings
from core.remote.concurrency import each
from skytui.model.errors import BadRequest, Offline, ProviderError, Transient
from skytui.model.offer import Offer, Quote, RuledOut
from skytui.model.resources import Resources
from skytui.task.images import image_regions, images_in

_PATIENCE = 3


async def quote(context: ProviderContext, wanted: Resources, num_nodes: int) -> Quote:
    names = [wanted.region] if wanted.region else contexts(context)
    ranked: list[tuple[bool, Offer]] = []
    ruled_out = []
    for answer in await each(_ask(context, name, wanted, num_nodes) for name in names):
        if isinstance(answer, RuledOut):
            ruled_out.append(answer)
        else:
            ranked += answer
    offers = tuple(offer for _, offer in sorted(ranked, key=lambda pair: pair[0]))
    whole = offers and wanted.accelerator and wanted.accelerator.count % 1
    warnings = ("Kubernetes hands out whole GPUs, so the pod gets one; jobs can still share it.",) if whole else ()
    return Quote(offers=offers, ruled_out=tuple(ruled_out), warnings=warnings)


async def _ask(
    context: ProviderContext, name: str, wanted: Resources, num_nodes: int
) -> list[tuple[bool, Offer]] | RuledOut:
    """Each offer with whether it has to wait for room, or the reason why there is none."""
    try:
        place = Place(context, name)
        if reason := _objection(place, wanted):
            raise BadRequest(reason)
        found = await admitted_sizings(place, await Stock(place).nodes(_PATIENCE), wanted, num_nodes)
    except TimeoutError:
        return [(True, Offer(cloud=CLOUD, region=name, note="has not answered"))]
    except ProviderError as error:
        silent = isinstance(error, Offline | Transient)
        return RuledOut(infra=f"{CLOUD}/{name}", reason=str(error).removesuffix("."), busy=silent)
    return [
        (each.must_wait, Offer(cloud=CLOUD, region=name, instance_type=each.name, shape=each.shape, note=each.note))
        for each in found
    ]


def _objection(place: Place, wanted: Resources) -> str | None:
    allowed = place.context.settings.kubernetes.allowed_contexts
    if allowed not in (None, ("all",)) and place.name not in (allowed or ()):
        return "it is not in kubernetes.allowed_contexts"
    if place.name not in (image_regions(wanted) or [place.name]):
        return "`image_id` has no image for it"
    if wanted.ports and place.settings.ports == "ingress":
        return "skytui makes no Ingress; set kubernetes.ports to loadbalancer, nodeport, clusterip or podip"
    if (images_in(wanted, place.name, only_containers=True).container or "").startswith("skypilot:"):
        return "a `skypilot:` image is a machine's; name a container image, or leave image_id out"
    return None
