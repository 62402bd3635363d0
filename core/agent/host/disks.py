"""Tells a network filesystem from a machine's own disks."""

from __future__ import annotations

import contextlib
import os
import re
import subprocess

from ..base.folder import is_within

_NETWORK = ("nfs", "cifs", "smb", "afp", "afs", "lustre", "gpfs", "ceph", "beegfs", "weka", "panfs", "9p", "fuse")


def is_on_network(path: str, mounts: list[tuple[str, str]] | None = None) -> bool:
    """`mounts` has each mount point with its filesystem's type."""
    real, table = os.path.realpath(path), enumerate(mounts or _mounts())
    holding = [(len(point), order, kind) for order, (point, kind) in table if is_within(real, point.rstrip("/"))]
    return bool(holding) and max(holding)[2].startswith(_NETWORK)


def _mounts() -> list[tuple[str, str]]:
    with contextlib.suppress(OSError), open("/proc/self/mounts", "rb") as table:
        rows = (line.split() for line in os.fsdecode(table.read()).splitlines())
        return [(row[1].replace("\\040", " "), row[2]) for row in rows]
    with contextlib.suppress(OSError):
        listing = subprocess.run(["/sbin/mount"], capture_output=True, check=False).stdout
        return re.findall(r" on (.+) \((\w+)", os.fsdecode(listing))
    return []
