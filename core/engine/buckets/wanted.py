"""The buckets that a task asks for, and whether their targets and modes can be honoured."""

import posixpath

from core.provision.object_stores.locations import existing
from skytui.files.uploads import local_sources
from skytui.model.errors import BadInput
from skytui.model.task import Bucket, Task
from skytui.task.mounts import scheme_of


def buckets_of(task: Task) -> dict[str, Bucket]:
    """By target. A plain `target: URI` is a copy."""
    plain = {target: source for target, source in task.file_mounts.items() if scheme_of(source)}
    return {target: Bucket(source=uri, mode="COPY") for target, uri in plain.items()} | task.buckets


def needs_fuse(task: Task) -> bool:
    return any(bucket.mode != "COPY" for bucket in task.buckets.values())


def bucket_objection(task: Task, *, can_mount: bool) -> str | None:
    """What can be said without asking anyone."""
    for target, bucket in buckets_of(task).items():
        try:
            existing(bucket)
        except BadInput as error:
            return f"the bucket at {target}: {error.message}"
        names = [posixpath.basename(source.rstrip("/")) for source in local_sources(bucket)]
        if len(set(names)) < len(names):
            return f"two sources of the bucket at {target} have the same name, and would replace each other"
        if bucket.config.mount and bucket.config.mount.hf_mount_args:
            return f"the bucket at {target} has `hf_mount_args`, which are for Hugging Face's store"
        if bucket.mode == "COPY":
            continue
        if not can_mount:
            return f"its containers have no FUSE to mount the bucket at {target} with; use `mode: COPY`"
        top = _from_home(target)
        if top in (".", "/"):
            return f"a bucket cannot be mounted at {target}; give it a folder of its own"
        for other in (*task.file_mounts, *task.buckets, *task.volumes):
            if other != target and f"{_from_home(other)}/".startswith(f"{top}/"):
                return f"{other} lies within the mount at {target}, and would be written to that bucket"
    return None


def _from_home(target: str) -> str:
    return posixpath.normpath("." if target == "~" else target.removeprefix("~/"))
