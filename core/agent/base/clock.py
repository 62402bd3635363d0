"""Keeps the node's time for timers and records. It starts from the wall clock, and ignores later changes to it.

The engine measures how far this is from its own time. Across a reboot only the wall clock can tell how long passed.
"""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import time

from .folder import NodeFolder, read_json, read_text, write_json

_TOLERANCE = 1
_REFRESH = 30


def now(folder: NodeFolder) -> float:
    anchor = read_json(folder.clock, {})
    if anchor and anchor["boot"] == _boot_id():
        return float(anchor["origin"] + _uptime())
    # A change of the wall clock lasts over a reboot only if it reached the hardware clock. Of the two readings, the
    # right one is the first that does not come before the last time that was seen.
    readings = [time.time() + anchor.get(name, anchor.get("shift", 0)) for name in ("shift", "first_shift")]
    seen = anchor.get("seen", 0)
    return float(min((each for each in readings if each >= seen - _TOLERANCE), default=max(readings)))


def keep(folder: NodeFolder) -> None:
    """Tie the time to this boot, and note how far the wall clock has moved from it, for the next boot."""
    if not _boot_id() or os.path.exists(folder.server):  # A `local` node has the engine's own clock.
        return
    anchor, at = read_json(folder.clock, {}), now(folder)
    shift = at - time.time()
    same_boot = anchor.get("boot") == _boot_id()
    first = anchor.get("first_shift", shift) if same_boot else shift
    stale = abs(shift - first) > _TOLERANCE and at > anchor.get("seen", 0) + _REFRESH
    if not same_boot or stale or abs(shift - anchor["shift"]) > _TOLERANCE:
        shifts = {"shift": shift, "first_shift": first}
        with contextlib.suppress(OSError):
            write_json(folder.clock, {"boot": _boot_id(), "origin": at - _uptime(), "seen": at, **shifts})


def _uptime() -> float:
    """Return the seconds since the boot, including those for which the machine was suspended."""
    if sys.platform == "linux":
        return time.clock_gettime(time.CLOCK_BOOTTIME)
    return time.monotonic()


@functools.lru_cache(maxsize=None)
def _boot_id() -> str:
    return read_text("/proc/sys/kernel/random/boot_id").strip()
