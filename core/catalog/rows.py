"""Reads the rows of a vms.csv. Columns are found by name, since their order and number differ by cloud and version."""

import csv
import io
from collections.abc import Iterator

_REQUIRED = ("InstanceType", "AcceleratorName", "AcceleratorCount", "vCPUs", "MemoryGiB", "Region", "Price")
_OPTIONAL = ("SpotPrice", "AvailabilityZone", "GpuInfo", "Arch", "LocalDiskSize", "LocalDiskCount", "NVMeSupported")
_SPELLINGS = {name.casefold(): name for name in (*_REQUIRED, *_OPTIONAL)}
_NUMBERS = ("AcceleratorCount", "vCPUs", "MemoryGiB", "Price", "SpotPrice")
_UNKNOWN = ("nan", "none", "null")
_LARGEST = 1e9


class BadList(Exception):
    """Its message completes "the list ..."."""


def read_rows(data: bytes, flaws: list[str]) -> Iterator[dict[str, str]]:
    """A row that cannot be read adds to `flaws`. If it is the last and lacks fields, the list has been cut off."""
    lines = _lines(data)
    header = [_SPELLINGS.get(name.casefold(), name) for name in next(lines, (0, []))[1]]
    if missing := [name for name in _REQUIRED if name not in header]:
        raise BadList(f"has no column {missing[0]} in its first line" if header else "is empty")
    numbers, cut_at = [name for name in _NUMBERS if name in header], 0
    for line, cells in lines:
        cut_at = line if len(cells) < len(header) else 0
        row = dict(zip(header, cells, strict=False))
        if cut_at or any(cells[len(header) :]):
            flaws.append(f"line {line} has {len(cells)} fields, not {len(header)}")
        elif bad := [
            name for name in numbers if row[name] and number(row[name]) is None and row[name].lower() not in _UNKNOWN
        ]:
            flaws.append(f"in line {line}, {bad[0]} '{row[bad[0]][:20]}' is not a plain number")
        else:
            yield row
    if cut_at:
        raise BadList(f"breaks off in line {cut_at}")


def number(text: str) -> float | None:
    try:
        value = float(text) if text else -1
    except ValueError:
        return None
    return value if 0 <= value < _LARGEST else None


def _lines(data: bytes) -> Iterator[tuple[int, list[str]]]:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise BadList("is not UTF-8 text") from None
    delimiter = max(",;\t", key=text.lstrip().partition("\n")[0].count)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, strict=True)
    try:
        for cells in reader:
            if any(stripped := list(map(str.strip, cells))):
                yield reader.line_num, stripped
    except csv.Error as error:
        raise BadList(f"is damaged in line {reader.line_num} ({error})") from None
