"""Checks whether this machine can mount buckets, and unmounts them."""

from __future__ import annotations

import os
import re
import shutil
import sys

from ..base.commands import SUDO, attempt
from ..base.deletion import mount_points
from ..base.folder import read_text

HELPERS = ("fusermount3", "fusermount")
_SETTINGS = "/etc/fuse.conf"
_INSTALL = "apt-get update -qq; DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300 install -qq fuse3"
_FOR_OTHERS = "user_allow_other"


def helper() -> str | None:
    return next(filter(None, map(shutil.which, HELPERS)), None)


def problem(for_container: bool = False) -> str | None:
    if sys.platform != "linux":
        lack = "only Linux can mount buckets"
    elif not os.access("/dev/fuse", os.R_OK | os.W_OK):
        lack = "it has no FUSE (/dev/fuse) to mount buckets with"
    elif not helper():
        lack = "it has no fusermount3 (the package fuse3) to mount buckets with"
    elif for_container and not allows_others():
        lack = f"a container sees a mounted bucket only with `{_FOR_OTHERS}` in {_SETTINGS}"
    else:
        return None
    return f"{lack}; `mode: COPY` works without"


def allows_others() -> bool:
    """Return whether a mount may be opened to other users, root among them."""
    return os.getuid() == 0 or bool(re.search(rf"(?m)^\s*{_FOR_OTHERS}\s*$", read_text(_SETTINGS)))


def set_up() -> None:
    """Try to set FUSE up on a rented machine. `problem` reports what is still missing."""
    if not helper() and os.path.exists("/dev/fuse"):
        attempt([*SUDO, "sh", "-c", _INSTALL])
    if not allows_others():
        attempt([*SUDO, "sh", "-c", f"printf '\\n{_FOR_OTHERS}\\n' >>{_SETTINGS}"])


def is_mounted(path: str) -> bool:
    """Tell whether a real path is a mount point, even if the mount's process has died."""
    return path in mount_points()


def unmount(path: str, *, even_if_busy: bool) -> bool:
    if is_mounted(path):
        attempt([helper() or HELPERS[0], "-uz" if even_if_busy else "-u", "--", path])
    return not is_mounted(path)
