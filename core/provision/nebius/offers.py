"""The price list's offers. Nebius has no zones, so an InfiniBand fabric stands for one, and a launch tries each."""

from collections.abc import Sequence

from msgspec.structs import replace

from core.provision.contract import ProviderContext
from core.provision.nebius import hardware
from skytui import port_ranges
from skytui.model.cloud_settings.nebius import NebiusSettings
from skytui.model.offer import Offer, Quote
from skytui.model.resources import DEFAULT_DISK_GB, Resources
from skytui.task.images import images_in


async def quote(context: ProviderContext, wanted: Resources, num_nodes: int, rooms: Sequence[hardware.Room]) -> Quote:
    settings = context.settings.nebius
    if not settings.security_group_name and len(port_ranges.numbers(wanted.ports)) > hardware.MOST_PORTS:
        return Quote.refusal(
            "nebius", f"its firewall knows no ranges, so a cluster can have at most {hardware.MOST_PORTS} `ports`"
        )
    disk = hardware.Disk.for_tier(wanted.disk_tier, wanted.disk_size or DEFAULT_DISK_GB)
    listed = (await context.prices("nebius")).quote(replace(wanted, zone=None), lambda _: disk.hourly or 0)
    asked = wanted.network_tier == "best" or bool(wanted.zone)
    offers = [
        replace(offer, zone=fabric, note="InfiniBand") if fabric else offer
        for offer in listed.offers
        for fabric in hardware.fabrics(offer, settings, rooms, asked=asked) or (None,)
        if wanted.zone in (None, fabric)
    ]
    if listed.offers and not offers:
        return Quote.refusal(
            "nebius", f"its only zones are InfiniBand fabrics, and nothing that fits is on one named {wanted.zone}"
        )
    if offers and isinstance(proxies := settings.ssh_proxy_command, dict):
        offers = [offer for offer in offers if offer.region in proxies]
        if not offers:
            return Quote.refusal(
                "nebius", f"nebius.ssh_proxy_command is only for {', '.join(sorted(proxies))}, where nothing fits"
            )
    # The advice is only an estimate, so it rules nothing out.
    offers.sort(key=lambda offer: (offer.total_price, _doubt(offer, num_nodes, rooms)))
    fitting = replace(listed, offers=tuple(offers))
    return replace(fitting, warnings=(*listed.warnings, *_warnings(settings, wanted, fitting))) if offers else fitting


def _doubt(offer: Offer, num_nodes: int, rooms: Sequence[hardware.Room]) -> int:
    """Return 0 if there is room for the cluster, 1 if that is unknown, and 2 if there is none."""
    there = [room for room in rooms if room.is_for(offer) and offer.zone in (None, room.fabric)]
    free = [room.spot if offer.spot else room.on_demand for room in there]
    if sum(filter(None, free)) >= num_nodes:
        return 0
    return 1 if not free or None in free else 2


def _warnings(settings: NebiusSettings, wanted: Resources, quote: Quote) -> list[str]:
    found = []
    if wanted.network_tier == "best" and not all(offer.zone for offer in quote.offers):
        found.append(
            "On nebius, `network_tier: best` has an effect only on machines with 8 SXM GPUs and a known fabric; "
            "nebius.region_configs can name one."
        )
    if wanted.disk_tier == "low":
        found.append("On nebius, a disk of the `low` tier is not replicated: one hardware fault can lose it.")
    if any(images_in(wanted, offer.region).tag for offer in quote.offers):
        found.append("SkyPilot's own images are not used on nebius; the default image takes their place.")
    return found
