"""Tells whether a node has stayed up, so that a killed agent is not taken for a lost machine."""

from __future__ import annotations

from ..base.commands import attempt


def identity() -> str:
    """Return what changes when the machine or its container starts again. It is empty where that is unknown."""
    try:
        with open("/proc/sys/kernel/random/boot_id") as kernel, open("/proc/1/stat") as init:
            return f"{kernel.read().strip()} {init.read().rpartition(')')[2].split()[19]}"
    except OSError:
        return ""


def is_same(earlier: str) -> bool:
    """Return whether this is still the boot that had that identity, and it is not being shut down."""
    if not earlier or earlier != identity():
        return False
    return attempt(["systemctl", "is-system-running"], 2).stdout.strip() != "stopping"
