"""The price list's offers, less those that the task or the settings make impossible."""

from msgspec.structs import replace

from core.provision.contract import ProviderContext
from core.provision.gcp import hardware, template
from skytui.model.offer import Quote
from skytui.model.resources import DEFAULT_DISK_GB, Resources
from skytui.task.images import images_in


async def quote(context: ProviderContext, wanted: Resources) -> Quote:
    if wanted.accelerator and (wanted.accelerator.name or "").lower().startswith("tpu"):
        return Quote.refusal(
            "gcp", "its TPUs are made by another API, which skytui does not speak; on GKE, use `infra: k8s`"
        )
    if "/machineImages/" in str(wanted.image_id):
        return Quote.refusal("gcp", "`image_id` names a machine image, and only disk images are supported")
    listed = (await context.prices("gcp")).quote(wanted, lambda name: _extras(context, wanted, name))
    offers = listed.offers
    if offers and not (wanted.use_spot or wanted.instance_type):
        offers = tuple(offer for offer in offers if not str(offer.instance_type).startswith(hardware.SPOT_OR_RESERVED))
        if not offers:
            name = listed.offers[0].instance_type
            ways = f"set `use_spot: true`, or `instance_type: {name}` if you have a reservation"
            return Quote.refusal("gcp", f"it does not sell {name} on demand; {ways}")
    if offers and isinstance(proxies := context.settings.gcp.ssh_proxy_command, dict):
        offers = tuple(offer for offer in offers if offer.region in proxies)
        if not offers:
            return Quote.refusal(
                "gcp", f"gcp.ssh_proxy_command is only for {', '.join(sorted(proxies))}, where nothing fits"
            )
    warnings = _warnings(context, wanted, {offer.region for offer in offers}) if offers else []
    if offers and hardware.is_before_turing(offers[0]):
        warnings.append(
            f"PyPI's torch has not supported the {hardware.gpu_name(offers[0])} since 2.11. Install its cu126 wheels."
        )
    return replace(listed, offers=offers, warnings=(*listed.warnings, *warnings))


def _extras(context: ProviderContext, wanted: Resources, instance_type: str) -> float:
    disk = hardware.Disk.for_tier(instance_type, wanted.disk_tier, wanted.disk_size or DEFAULT_DISK_GB)
    public = not context.settings.gcp.use_internal_ips
    return (disk.hourly or 0) + hardware.running_extras(instance_type, spot=wanted.use_spot, public=public)


def _warnings(context: ProviderContext, wanted: Resources, regions: set[str | None]) -> list[str]:
    labels = context.settings.gcp.labels | wanted.labels
    found = [
        f"The label `{key}` is left out on gcp, which takes only up to 63 lower-case letters, digits, `-` and `_`."
        for key in sorted(labels.keys() - template.legal_labels(labels).keys())
    ]
    if wanted.network_tier == "best":
        found.append("On gcp, `network_tier: best` gives gVNIC, but not the extra networks of GPUDirect.")
    if any(images_in(wanted, region).tag for region in regions):
        found.append("SkyPilot's own images are not used on gcp; the default image takes their place.")
    return found
