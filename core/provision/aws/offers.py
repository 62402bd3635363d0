"""The price list's offers, in the regions that the account may use and under its own names for the zones."""

import re
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from core.provision.aws import disks, images, zones
from core.provision.aws.zones import Zones
from core.provision.contract import ProviderContext
from skytui import display
from skytui.model.offer import Offer, Quote, RuledOut
from skytui.model.resources import DEFAULT_DISK_GB, Resources
from skytui.task.images import images_in

_TOO_OLD = ("V100", "V100-32GB", "K80", "M60")  # For NVIDIA's open driver.
_NEED_GRID = ("g6f.", "gr6f.")  # These parts of an L4 work only with NVIDIA's GRID driver.


async def quote(context: ProviderContext, wanted: Resources) -> Quote:
    prices, account = await context.prices("aws"), await zones.known(context)
    asked, unmapped, name = wanted, None, (wanted.zone or "").lower()
    if region := zones.region_of(name):
        ids = {name: zone_id for zone_id, name in ((account and account.regions.get(region)) or {}).items()}
        if (wanted.region or region).lower() != region:
            return Quote.refusal(f"aws/{wanted.region}", f"it has no zone {name}")
        if ids and name not in ids:
            return Quote.refusal(f"aws/{region}", f"it has no zone {name}; it has {', '.join(sorted(ids))}")
        asked, unmapped = replace(wanted, region=region, zone=ids.get(name)), None if ids else name
    regions = [region for region in prices.regions if (asked.region or region).lower() == region]
    if all(images.is_default(images_in(wanted, region)) for region in regions):
        if (wanted.instance_type or "").lower().startswith(_NEED_GRID):
            reason = f"{wanted.instance_type} needs NVIDIA's GRID driver: name an AMI that has it in `image_id`"
            return Quote.refusal("aws", reason)
        prices = prices.without(_NEED_GRID)
    disk = disks.hourly(disks.of_tier(wanted.disk_tier, wanted.disk_size or DEFAULT_DISK_GB))
    address = 0 if context.settings.aws.use_internal_ips else disks.ADDRESS_HOURLY
    listed = prices.quote(asked, lambda _: disk + address)
    objections = {region: _objection(context, wanted, region, account) for region in {o.region for o in listed.offers}}
    offers = [offer for offer in listed.offers if not objections[offer.region]]
    offers = _moved_to(unmapped, offers) if unmapped else list(_named(offers, account))
    ruled_out = tuple(_reworded(each, account) for each in listed.ruled_out)
    if listed.offers and not offers:
        ruled_out = _explained(objections)
    warnings = (*listed.warnings, *_warnings(context, wanted, offers[0])) if offers else listed.warnings
    return Quote(offers=tuple(offers), ruled_out=ruled_out, warnings=warnings)


def _reworded(ruled_out: RuledOut, account: Zones | None) -> RuledOut:
    """The price list speaks of zones by id."""
    names = {key: name for found in account.regions.values() for key, name in (found or {}).items()} if account else {}
    infra, reason = (
        re.sub(r"\w+-az\d+", lambda zone: names.get(zone[0], zone[0]), text)
        for text in (ruled_out.infra, ruled_out.reason)
    )
    return RuledOut(infra=infra, reason=reason)


def _objection(context: ProviderContext, wanted: Resources, region: str | None, account: Zones | None) -> str | None:
    proxy = context.settings.aws.ssh_proxy_command
    if account and region not in account.regions:
        return "your account has not enabled this region"
    if account and account.regions[region or ""] == {}:
        return "a policy of your account forbids ec2:DescribeAvailabilityZones here"
    if isinstance(proxy, dict) and region not in proxy:
        return "aws.ssh_proxy_command has no command for this region"
    return images.objection(images_in(wanted, region))


def _explained(objections: dict[str | None, str | None]) -> tuple[RuledOut, ...]:
    regions: dict[str, list[str]] = {}
    for region, reason in objections.items():
        regions.setdefault(reason or "your account has none of the zones where it is offered", []).append(region or "")
    return tuple(
        RuledOut(infra="aws" if len(regions) == 1 < len(names) else f"aws/{', '.join(sorted(names))}", reason=reason)
        for reason, names in regions.items()
    )


def _named(offers: Sequence[Offer], account: Zones | None) -> Iterator[Offer]:
    """Zones keep their ids where the account's names are unknown."""
    regions = account.regions if account else {}
    for offer in offers:
        names = regions.get(offer.region or "")
        if names is None or offer.zone is None:
            yield offer
        elif name := names.get(offer.zone):
            yield replace(offer, zone=name)


def _moved_to(zone: str, offers: Sequence[Offer]) -> list[Offer]:
    """The name could be any zone's of the region, so each type is quoted at its least price there."""
    cheapest = {offer.instance_type: offer for offer in reversed(offers)}
    return [replace(offer, zone=zone) for offer in offers if cheapest[offer.instance_type] is offer]


def _warnings(context: ProviderContext, wanted: Resources, first: Offer) -> Iterator[str]:
    chosen = images_in(wanted, first.region)
    if chosen.tag:
        yield f"SkyPilot's image {chosen.tag} is replaced by the nearest of AWS's and Canonical's own."
    if first.shape and first.shape.gpus and (chosen.tag or not chosen.machine):
        gpu = first.shape.gpus[0]
        if gpu.name in _TOO_OLD or (first.instance_type or "").startswith(("g4ad.", "dl")):
            yield f"The default image has no driver for {gpu.name}: name an AMI that has one in `image_id`."
    if wanted.disk_tier in ("ultra", "best"):
        cost = disks.hourly(disks.of_tier(wanted.disk_tier, wanted.disk_size or DEFAULT_DISK_GB))
        yield f"`disk_tier: {wanted.disk_tier}` costs about {display.money(cost)}/h a node on aws, also while stopped."
