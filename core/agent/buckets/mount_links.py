"""Mounts a bucket on the host's own disk where its target is in a home on the network, and links it there.

Before libfuse 3.17, fusermount cannot undo a mount below a folder that NFS closes to root. The link is the same for all
hosts and clusters that share the home, and on each host it leads to that host's mount.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
from typing import Any

from ..base.folder import NodeFolder, is_within
from ..files import mounts
from ..host import homes, local_disk
from ..rclone.bucket import Bucket


def make(folder: NodeFolder, target: str) -> dict[str, Any] | None:
    """Return the link's record, or None if the bucket is mounted at the target itself, as on an existing folder."""
    path = os.path.join(os.path.realpath(os.path.dirname(target)), os.path.basename(target))
    in_bucket = any(is_within(path, bucket.mount["path"]) for bucket in Bucket.mounts(folder))
    if in_bucket or not is_within(path, os.path.realpath(folder.home)):
        return None
    source = f"{local_disk.top(folder)}/mount-{hashlib.sha256(os.fsencode(path)).hexdigest()[:16]}"
    made = mounts.missing_folders(os.path.dirname(path))
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with contextlib.suppress(FileExistsError):
        os.symlink(source, path)
    homes.refresh(os.path.dirname(path))
    is_ours = os.path.islink(path) and os.readlink(path) == source
    return {"path": path, "source": source, "made": made} if is_ours else None


def remove(folder: NodeFolder, link: dict[str, Any]) -> None:
    parent, cluster = os.path.dirname(folder.root), folder.id.rpartition("-")[0]
    others = (NodeFolder(node, folder.home) for node in os.listdir(parent) if node.rpartition("-")[0] != cluster)
    buckets = (bucket for node in others if os.path.isdir(node.root) for bucket in Bucket.mounts(node))
    used = [bucket.mount.get("link") or {} for bucket in buckets]
    if any(each.get("path") == link["path"] for each in used):
        return
    with contextlib.suppress(OSError):
        if os.readlink(link["path"]) == link["source"]:
            os.unlink(link["path"])
    with contextlib.suppress(OSError):
        for path in link["made"]:
            os.rmdir(path)
