"""Parses CPUs, memory, disks, ports, networks and accelerators."""

import ipaddress
import re

from skytui.model.resources import Accelerator, Amount
from skytui.reader.fields import LARGEST, NUMBER, InvalidValue, parse_number

_GB = {"k": 1024**-2, "m": 1024**-1, "g": 1, "t": 1024, "p": 1024**2}
_SIZE = rf"(?i)({NUMBER}) *+(?:([kmgtp])(?:i?b|i)?)?"


def exact(value: float) -> str:
    """Return the shortest text that reads back as the same number."""
    return str(int(value)) if value == int(value) else repr(value)


def parse_cpus(text: str) -> Amount:
    found = re.fullmatch(rf"({NUMBER}) *(\+?)", text)
    if not found:
        raise InvalidValue("is not a number of CPUs", fix="Write 4 for exactly four, or 4+ for at least four.")
    return Amount(value=parse_number(found[1], above=True), at_least=bool(found[2]))


def parse_memory(text: str) -> Amount:
    found = re.fullmatch(rf"{_SIZE} *([+x]?)", text)
    if not found:
        raise InvalidValue(
            "is not an amount of memory", fix="Write 16 (GB), 16+ (at least), 512MB, or 4x (GB per CPU)."
        )
    return Amount(value=_gigabytes(found), at_least=found[3] == "+", per_cpu=found[3].lower() == "x")


def parse_size(text: str) -> float:
    found = re.fullmatch(_SIZE, re.sub(r"(?<=[0-9])_(?=[0-9])", "", text))
    if not found:
        raise InvalidValue("is not a size", fix="Write GB, as in 256, or give a unit, as in 1TB.")
    return _gigabytes(found)


def parse_disk_size(text: str) -> int:
    size = parse_size(text)
    if not size.is_integer():
        raise InvalidValue("is not a whole number of GB", fix=f"Use {int(size) + 1}.")
    return int(size)


def _gigabytes(found: re.Match[str]) -> float:
    size = parse_number(found[1], above=True) * _GB[(found[2] or "g").lower()]
    if not 0 < size <= LARGEST:
        raise InvalidValue("is out of range")
    return size


def parse_local_disk(text: str) -> str:
    found = re.fullmatch(rf"(nvme|ssd)|(?:(nvme|ssd) *: *)?({NUMBER})(\+?)", text.lower())
    if not found:
        raise InvalidValue("is not a local disk", fix="Write nvme or ssd, with a size in GB: nvme:1000+, ssd:500.")
    if found[1]:
        return f"{found[1]}:100+"
    return f"{found[2] or 'nvme'}:{exact(parse_number(found[3], above=True))}{found[4]}"


def parse_ports(text: str) -> list[tuple[int, int]]:
    ranges = []
    for part in text.split(","):
        found = re.fullmatch(r" *([0-9]{1,9}) *(?:- *([0-9]{1,9}) *)?", part)
        if not found:
            raise InvalidValue(
                "is not a port or a range of ports", fix="Write 8080 or 9000-9010, with commas between them."
            )
        first, last = int(found[1]), int(found[2] or found[1])
        if not 1 <= first <= last <= 65535:
            raise InvalidValue(
                "is out of range", fix="Ports go from 1 to 65535, and a range starts with its lower end."
            )
        ranges.append((first, last))
    return ranges


def parse_networks(text: str) -> list[str]:
    """Return CIDR blocks, from addresses or blocks with commas or spaces between them. `none` gives no block."""
    return [] if text.lower() == "none" else [parse_network(part) for part in re.split(r"[,\s]+", text.strip(", "))]


def parse_network(text: str) -> str:
    try:
        given = ipaddress.ip_interface(text)
    except ValueError:
        fix = "Write 203.0.113.7, 203.0.113.0/24, or 0.0.0.0/0 for everyone."
        raise InvalidValue("is not an address or a CIDR block", fix=fix) from None
    if int(given.ip) != int(given.network.network_address):  # A typo in the prefix would let in far too many.
        fix = f"Write {given.ip} for that address alone, or {given.network} for the whole block."
        raise InvalidValue("is an address inside a block", fix=fix)
    if given.ip.is_unspecified and "/" not in text:
        raise InvalidValue("is nobody's address", fix=f"Write {text}/0 for everyone.")
    return f"{ipaddress.ip_address(given.packed)}/{given.network.prefixlen}"


def parse_accelerator(text: str) -> Accelerator:
    """Parse `H100`, `H100:8`, `24GB+:2` or `nvidia:80GB:8`. The planner checks whether a name exists."""
    parts = [part.strip() for part in text.split(":")]
    vendor = parts.pop(0).lower() if len(parts) > 1 and _gpu_memory(parts[1]) else None
    memory = _gpu_memory(parts[0])
    is_name = re.fullmatch(r"[A-Za-z0-9][\w.+-]*( [\w.+-]+)*", parts[0] if vendor is None else vendor, re.ASCII)
    if len(parts) > 2 or not is_name or (vendor and _gpu_memory(vendor)):
        raise InvalidValue(
            "is not an accelerator", fix="Write H100, H100:8 or 24GB+:2. A file may list several: [L4, A100]."
        )
    count = _parse_count(parts[1]) if parts[1:] else 1
    return Accelerator(name=None if memory else parts[0], count=count, memory_gb=memory, vendor=vendor)


def _gpu_memory(text: str) -> Amount | None:
    found = re.fullmatch(rf"(?i)({NUMBER}) *([mgt])i?b(\+?)", text)
    return found and Amount(value=_gigabytes(found), at_least=bool(found[3]))


def _parse_count(text: str) -> float:
    if not re.fullmatch(NUMBER, text) or not 0 < float(text) <= 1e6:
        raise InvalidValue("has no valid count", fix="After the colon, give an exact number above 0, as in H100:8.")
    count = float(text)
    if count > 1 and not count.is_integer():
        raise InvalidValue("has no valid count", fix="Give a whole number, or a fraction of one GPU.")
    return int(count) if count.is_integer() else count
