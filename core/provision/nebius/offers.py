"""The price list's offers. Nebius has no zones, so an InfiniBand fabric stands for one, and a launch tries each."""

from msgspec.structs import replace

from core.provision.contract import Context
from core.provision.nebius import hardware
from skytui import port_ranges
from skytui.model.cloud_settings.nebius import NebiusSettings
from skytui.model.offer import Quote
from skytui.model.resources import DEFAULT_DISK_GB, Resources
from skytui.task.images import images_in


async def quote(context: Context, wanted: Resources) -> Quote:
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
        for fabric in hardware.fabrics(offer, settings, asked=asked) or (None,)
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
    fitting = replace(listed, offers=tuple(offers))
    return replace(fitting, warnings=(*listed.warnings, *_warnings(settings, wanted, fitting))) if offers else fitting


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
