"""Creates, keeps or replaces a mount, so that it is as the task asks."""

from __future__ import annotations

import contextlib
import hashlib
import os
import subprocess
import time
from typing import Any, Iterator

from ..base.folder import AgentError, NodeFolder, is_within, read_json
from ..files import mounts
from ..host import homes, local_disk
from ..host.container import Container
from ..protocol import Progress
from ..rclone import executable, fuse
from ..rclone.bucket import Bucket
from . import flush

_PARALLEL_READS = (1, 68)


def require_fuse(folder: NodeFolder) -> None:
    if read_json(folder.settings)["rented"]:
        fuse.set_up()
    if problem := fuse.problem(for_container=bool(Container.of(folder))):
        raise AgentError(f"Cannot mount here: {problem}.")
    os.makedirs(folder.bucket_tools, exist_ok=True)
    for name in fuse.HELPERS:  # Each version of rclone knows only one of the names.
        with contextlib.suppress(FileExistsError):
            os.symlink(str(fuse.helper()), f"{folder.bucket_tools}/{name}")


def mount_at(folder: NodeFolder, bucket: Bucket, program: str, wanted: dict[str, Any]) -> Iterator[Progress]:
    mount = {key: value for key, value in wanted.items() if key != "files"}
    flags = mount["flags"] = list(wanted["flags"])
    if (Container.of(folder) or read_json(folder.settings)["rented"]) and fuse.allows_others():
        flags.append("--allow-other")
    for flag in [flag for flag in flags if "chunk-streams" in flag and executable.version(program) < _PARALLEL_READS]:
        flags.remove(flag)
        if not flag.endswith("=0"):
            yield {"note": "warning: the node's rclone is older than 1.68, so vfs_read_chunk_streams has no effect"}
    if bucket.mount and any(bucket.mount[key] != mount[key] for key in ("remote", "uri", "flags")):
        yield from flush_and_unmount(bucket)
        bucket.mount = {}
    earlier = bucket.mount
    if wanted.get("in_use") and (earlier.get("valid_until") or 0) > time.time() and bucket.is_up():
        ends = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(earlier["valid_until"]))
        yield {"note": f"warning: jobs are using {wanted['target']}, so its access is not renewed, and ends at {ends}"}
        return
    if earlier and earlier["login"] != mount["login"]:
        _unmount_idle(bucket)  # Its cache stays, so that new credentials can upload what the old ones could not.
    mount.update(_local_places(folder, bucket, wanted["target"]))
    path = earlier.get("path") or (mount.get("link") or {}).get("source")
    path = path or os.path.realpath(mounts.place(folder, wanted["target"]))
    if not earlier and fuse.is_mounted(path):
        raise AgentError(f"Something else is mounted at {wanted['target']}. Use another target.")
    made = earlier["made"] if earlier else mounts.missing_folders(path)
    bucket.write_secrets(wanted["files"])
    bucket.remember({**mount, "program": program, "path": path, "made": made})
    try:
        if not bucket.is_up():
            bucket.start()
            _require_readable(bucket)
    except (AgentError, OSError):
        if not earlier:
            bucket.stop()
            remove_mount_point(bucket)
            bucket.forget()
        raise


def _local_places(folder: NodeFolder, bucket: Bucket, target: str) -> dict[str, Any]:
    """Return the mount's `cache` and `link`, if the home is on the network. A mount that exists keeps its own."""
    if bucket.mount or not local_disk.is_needed(folder):
        return {key: bucket.mount[key] for key in ("cache", "link") if key in bucket.mount}
    cache = f"{local_disk.make(folder)}/cache-{os.path.basename(bucket.root)}"
    return {"cache": cache, "link": _make_link(folder, mounts.place(folder, target))}


def _require_readable(bucket: Bucket) -> None:
    """Probe the store, since rclone mounts without doing so. Listing the mount would fetch its whole top folder."""
    mount = bucket.mount
    few_tries = ("--retries=1", "--low-level-retries=2")
    command = [mount["program"], "lsjson", "--stat", *few_tries, f"{mount['remote']}/.skytui"]
    with bucket.run(command, mount["variables"], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as probe:
        try:
            said = probe.communicate(timeout=mount["mount_timeout"])[1].decode(errors="replace")
        except subprocess.TimeoutExpired:
            probe.kill()
            said = "no answer within buckets.mount_timeout"
    if probe.returncode not in (0, 3, 4):  # 3 and 4 mean that there is no such folder or file.
        raise AgentError(f"The node cannot read {mount['uri']}: {executable.last_error(said)}.")


def flush_and_unmount(bucket: Bucket) -> Iterator[Progress]:
    yield from flush.wait([bucket], last=False)
    _unmount_idle(bucket)
    remove_mount_point(bucket)
    bucket.forget()


def _unmount_idle(bucket: Bucket) -> None:
    if bucket.is_running() and not fuse.unmount(bucket.mount["path"], even_if_busy=False):
        raise AgentError(f"The mount at {bucket.mount['target']} has to change, and is in use. End what uses it first.")
    bucket.stop()


def remove_mount_point(bucket: Bucket) -> None:
    if bucket.mount.get("link"):
        _remove_link(bucket.folder, bucket.mount["link"])
    with contextlib.suppress(OSError):
        for path in bucket.mount["made"]:
            os.rmdir(path)


def require_seen_in_container(folder: NodeFolder) -> None:
    container = Container.of(folder)
    if not container:
        return
    for bucket in Bucket.mounts(folder):
        container.start()
        inside = container.absolute(bucket.mount["target"])
        if "fuse" not in container.as_root("Cannot look into the container", 'stat -f -c %T "$1/."', inside):
            raise AgentError(
                f"The container cannot see the mount at {inside}, since the host does not pass mounts on. "
                "Run `mount --make-rshared /` there and make the cluster anew, or use `mode: COPY`."
            )


def _make_link(folder: NodeFolder, target: str) -> dict[str, Any] | None:
    """Link a target in a home on the network to a mount point on the host's own disk, and return the link's record.

    Before libfuse 3.17, fusermount cannot undo a mount below a folder that NFS closes to root. All hosts that share the
    home have the same link, which leads each to its own mount. Return None to mount at the target itself.
    """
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


def _remove_link(folder: NodeFolder, link: dict[str, Any]) -> None:
    others = (bucket for node in folder.neighbours(same_cluster=False) for bucket in Bucket.mounts(node))
    if any((bucket.mount.get("link") or {}).get("path") == link["path"] for bucket in others):
        return
    with contextlib.suppress(OSError):
        if os.readlink(link["path"]) == link["source"]:
            os.unlink(link["path"])
    with contextlib.suppress(OSError):
        for path in link["made"]:
            os.rmdir(path)
