"""Attaches a task's buckets, keeps them mounted while the node is up, and releases them before it ends."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from typing import Any, Iterator

from ..base import processes
from ..base.folder import AgentError, NodeFolder, is_within, locked, try_lock
from ..containers import links
from ..files import mounts
from ..host.container import Container
from ..protocol import Progress
from ..rclone import executable
from ..rclone.bucket import Bucket
from . import copy, flush, mount

_RETRY_PAUSE = 10


def attach(
    folder: NodeFolder, wanted: list[dict[str, Any]], source: dict[str, Any], stop: threading.Event
) -> Iterator[Progress]:
    with locked(folder.buckets_lock):  # An attempt whose connection dropped may still be running.
        if os.path.exists(folder.halted):
            raise AgentError("The cluster is being stopped.")
        for_mounts = any(each["flags"] is not None for each in wanted)
        if for_mounts:
            mount.require_fuse(folder)
        program = yield from executable.provide(folder, source, for_mounts=for_mounts)
        for each in sorted(wanted, key=lambda each: _absolute(folder, each["target"])):
            yield from _put_in_place(folder, program, each, stop)
        links.make(folder)
        mount.require_seen_in_container(folder)


def detach(folder: NodeFolder, targets: list[str]) -> Iterator[Progress]:
    """Unmount the buckets at or above `targets`, so that files copied there do not go into a bucket."""
    with locked(folder.buckets_lock):
        for bucket in Bucket.mounts(folder):
            top = _absolute(folder, bucket.mount["target"])
            if any(is_within(_absolute(folder, target), top) for target in targets):
                yield from mount.flush_and_unmount(bucket)
                yield {"note": f"unmounted {bucket.mount['uri']}, as files are copied there"}


def mounted(folder: NodeFolder, targets: list[str]) -> list[str]:
    """Return the targets that have a mount, or will have it again."""
    return [target for target in targets if Bucket.at(folder, _absolute(folder, target)).mount]


def renew(folder: NodeFolder, target: str, files: dict[str, str]) -> None:
    bucket = Bucket.at(folder, _absolute(folder, target))
    if bucket.mount:
        bucket.write_secrets(files, others_stay=True)


def release(folder: NodeFolder, *, for_good: bool) -> None:
    """Flush and unmount all buckets, once their writers have ended. What cannot be uploaded stays in the cache."""
    if not os.path.exists(folder.buckets_lock):
        return
    with locked(folder.buckets_lock):
        flush.wait_for_all(folder)
        for bucket in reversed(Bucket.mounts(folder)):
            bucket.stop()
            if for_good:
                mount.remove_mount_point(bucket)


def await_mounts(folder: NodeFolder) -> None:
    """Wait for every mount and refresh its listings. After a reboot, a job could take the bare folder for a bucket."""
    for bucket in Bucket.mounts(folder):
        deadline = time.monotonic() + bucket.mount["mount_timeout"]
        while not bucket.is_up() and os.path.isdir(bucket.root):
            if time.monotonic() > deadline:
                raise AgentError(f"{bucket.mount['uri']} is not mounted at {bucket.mount['target']}. Launch again.")
            time.sleep(0.1)
        bucket.forget_listings()


class Remounter:
    """Runs in the daemon, and mounts buckets again after a start, a reboot or a crash of rclone."""

    def __init__(self, folder: NodeFolder) -> None:
        self._folder = folder
        self._try_at = 0.0

    def tick(self) -> None:
        if time.monotonic() >= self._try_at and not all(bucket.is_up() for bucket in Bucket.mounts(self._folder)):
            self._try_at = time.monotonic() + _RETRY_PAUSE
            processes.fork(self._restore)

    def _restore(self) -> None:
        if try_lock(self._folder.buckets_lock) is None:  # Once taken, it is held until this process ends.
            return
        for bucket in Bucket.mounts(self._folder):
            if not bucket.is_up() and not os.path.exists(self._folder.halted):
                with contextlib.suppress(AgentError):
                    bucket.start()


def _put_in_place(
    folder: NodeFolder, program: str, wanted: dict[str, Any], stop: threading.Event
) -> Iterator[Progress]:
    bucket = Bucket.at(folder, _absolute(folder, wanted["target"]))
    try:
        if wanted["flags"] is None:
            yield from copy.copy(folder, bucket, program, wanted, stop)
        else:
            yield {"progress": f"mounting {wanted['uri']}"}
            yield from mount.mount_at(folder, bucket, program, wanted)
    except PermissionError as error:
        fix = "Use a path under ~/, or make that folder the SSH user's."
        raise AgentError(f"{wanted['uri']} cannot go to {error.filename}: {error.strerror}. {fix}") from None


def _absolute(folder: NodeFolder, target: str) -> str:
    container = Container.of(folder)
    return container.absolute(target) if container else mounts.resolve(folder, target)
