"""The regions that an account may use, and its names for their zones. Plans ask often, so the answer is kept."""

import asyncio
import contextlib
import re
import time
from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path

import msgspec

from core.agent.base.folder import write_file
from core.provision.aws.api import Api
from core.provision.aws.profile import Profile
from core.provision.aws.refusals import is_closed
from core.provision.contract import ProviderContext
from core.remote.concurrency import each
from skytui.model.errors import ProviderError

_GOOD_FOR = 600
_BAD_FOR = 10
_AT_ONCE = 6  # Regions. The engine would keep the memory that clients for all of them took.
_PATIENCE = 5  # Then a plan makes do with zone ids, which a launch accepts too.


class Zones(msgspec.Struct, frozen=True):
    # Region: zone id: the account's name for it. None for a region that did not answer.
    regions: dict[str, dict[str, str] | None]
    asked_at: float


@dataclass
class _Memory:
    zones: Zones | None = None
    asking: asyncio.Task[None] | None = None
    ask_at: float = 0.0
    waited: bool = False


_memories: dict[Hashable, _Memory] = {}


def region_of(zone: str | None) -> str | None:
    """None unless `zone` is a name, such as us-east-1a."""
    named = re.fullmatch(r"([a-z]{2}(-gov)?-[a-z]+-\d+)[a-z]", zone or "")
    return named[1] if named else None


async def account_id(context: ProviderContext) -> str:
    reply = await Api(context).call("sts:GetCallerIdentity")
    if "Account" not in reply:
        raise ProviderError("AWS did not say whose the credentials are.", fix="Check aws.endpoint, and your proxy.")
    return str(reply["Account"])


async def names_in(api: Api) -> dict[str, str]:
    zones = await api.listing("ec2:DescribeAvailabilityZones", "AvailabilityZones")
    return {zone["ZoneId"]: zone["ZoneName"] for zone in zones if zone["State"] == "available"}


async def known(context: ProviderContext) -> Zones | None:
    """Only the first call waits for AWS. None without credentials that work."""
    memory = _memories.setdefault(_key(context), _Memory())
    if time.time() >= memory.ask_at and (memory.asking is None or memory.asking.done()):
        memory.asking = asyncio.create_task(_learn(context, memory))
    if memory.asking and not memory.waited:
        await asyncio.wait([memory.asking], timeout=_PATIENCE)
        memory.waited = True
    return memory.zones


def forget_failure(context: ProviderContext) -> None:
    """The credentials work now, so the next plan is worth the wait."""
    memory = _memories.get(_key(context))
    if memory and memory.zones is None and memory.asking and memory.asking.done():
        del _memories[_key(context)]


def _key(context: ProviderContext) -> Hashable:
    return (context.home.root, Profile(context.caller).fingerprint, context.settings.aws.endpoint)


async def _learn(context: ProviderContext, memory: _Memory) -> None:
    with contextlib.suppress(ProviderError):
        Profile(context.caller).require()
        file = context.home.cache / f"aws-zones-{await account_id(context)}.json"
        if memory.zones is None and (stored := _load(file)):
            memory.zones, memory.ask_at = stored, stored.asked_at + _GOOD_FOR
            return
        regions = await Api(context).enabled_regions()
        room = asyncio.Semaphore(_AT_ONCE)
        answers = dict(zip(regions, await each(_ask(context, region, room) for region in regions), strict=True))
        earlier = memory.zones.regions if memory.zones else {}
        merged = {region: earlier.get(region) if names is None else names for region, names in answers.items()}
        memory.zones = Zones(merged, time.time())
        if None not in merged.values():
            memory.ask_at = time.time() + _GOOD_FOR
            _store(file, memory.zones)
            return
    memory.ask_at = time.time() + _BAD_FOR


async def _ask(context: ProviderContext, region: str, room: asyncio.Semaphore) -> dict[str, str] | None:
    try:
        async with room:
            return await names_in(Api(context, region, in_passing=True))
    except ProviderError as error:
        return {} if is_closed(error) else None


def _load(file: Path) -> Zones | None:
    try:
        return msgspec.json.decode(file.read_bytes(), type=Zones)
    except (OSError, msgspec.DecodeError):
        return None


def _store(file: Path, zones: Zones) -> None:
    with contextlib.suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        write_file(str(file), msgspec.json.encode(zones))
