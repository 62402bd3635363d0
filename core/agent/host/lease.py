"""Keeps the file that tells all users of a shared host which cluster has it."""

from __future__ import annotations

import contextlib
import json
import os
import time
from typing import Any

from ..base.folder import NodeFolder, read_json, remove_file, write_file

# It is not in a home, since colleagues log in as other users, and a lab's hosts may share their homes.
PATH = "/var/tmp/skytui-lease"
_REFRESH_INTERVAL = 86400


def holder() -> dict[str, Any] | None:
    try:
        found = read_json(PATH)
    except OSError:
        found = None
    if isinstance(found, dict):
        return found
    return {} if os.path.lexists(PATH) else None


def take(folder: NodeFolder, details: dict[str, Any]) -> dict[str, Any] | None:
    """Lease the host if it is free, and return its holder in any case."""
    draft = f"{PATH}.{folder.id}"
    write_file(draft, json.dumps({**details, "node": folder.id, "since": time.time()}).encode(), 0o644)
    try:
        with contextlib.suppress(FileExistsError):
            os.link(draft, PATH)  # A link is atomic, so the file is never seen half written.
    finally:
        remove_file(draft)
    return holder()


def is_held(folder: NodeFolder) -> bool:
    return (holder() or {}).get("node") == folder.id


def release(folder: NodeFolder) -> None:
    if is_held(folder):
        remove_file(PATH)


def keep_fresh(folder: NodeFolder) -> None:
    """Touch the lease, since systems clear /var/tmp of files that are a month old."""
    with contextlib.suppress(OSError):
        if time.time() - os.stat(PATH).st_mtime > _REFRESH_INTERVAL and is_held(folder):
            os.utime(PATH)
