"""Keeps the last good copy of a price list on disk. The file's modification time is the time of its prices."""

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path
from typing import NamedTuple

from core.catalog.price_list import PriceList
from core.catalog.reader import read_list
from core.catalog.rows import BadList
from core.catalog.source import Source
from skytui.home import Home


class Copy(NamedTuple):
    prices: PriceList
    as_of: float
    data: bytes


def path_of(home: Home, source: Source, cloud: str) -> Path:
    return home.cache / "prices" / f"{cloud}-{hashlib.sha256(ascii(source).encode()).hexdigest()[:12]}.csv"


def load(path: Path, cloud: str) -> Copy | None:
    try:
        data = path.read_bytes()
        return Copy(read_list(cloud, data), path.stat().st_mtime, data)
    except (OSError, BadList):
        return None


def save(path: Path, data: bytes, as_of: float) -> None:
    """Replace the file atomically. If the disk is full, the list is still served from memory."""
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        handle, draft = tempfile.mkstemp(dir=path.parent, suffix=".part")
        try:
            with open(handle, "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(handle)
            os.utime(draft, (as_of, as_of))
            os.replace(draft, path)
        finally:
            Path(draft).unlink(missing_ok=True)
