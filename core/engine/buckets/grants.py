"""Describes a bucket for a node: where it is, how it is reached, and rclone's flags for its mode."""

import hashlib
from typing import Any, NamedTuple

from msgspec import Struct, structs

from core.provision.object_stores.contract import REMOTE, AccessMethod, Handle, Remote
from core.provision.object_stores.locations import Location
from skytui.model.cloud_settings.buckets import BucketSettings
from skytui.model.requests import Caller
from skytui.model.task import Bucket, CacheOptions

_ALWAYS = {"use_server_modtime": "true", "file_perms": "0777", "umask": "022"}
_MODES = {
    # Reads go straight to the store. Writes pass through the disk, so that appending and seeking work.
    "MOUNT": {"vfs_cache_mode": "writes", "vfs_write_back": "200ms", "vfs_cache_max_age": "1m"},
    "MOUNT_CACHED": {"vfs_cache_mode": "full", "vfs_write_back": "1s", "vfs_cache_max_size": "10G"},
}
_CHECKPOINTS = {"vfs_read_chunk_streams": 16, "vfs_read_chunk_size": "32M"}
_DATASETS = {"vfs_read_chunk_streams": 0, "vfs_read_chunk_size": "8M"}
_TYPES = {
    "MODEL_CHECKPOINT_RO": _CHECKPOINTS,
    "MODEL_CHECKPOINT_RW": _CHECKPOINTS | {"transfers": 8},
    "DATASET_RO": _DATASETS,
    "DATASET_RW": _DATASETS | {"transfers": 16},
}


class Grant(Struct, frozen=True, kw_only=True):
    """A grant holds no secret, so it is stored with its cluster."""

    location: Location
    way: AccessMethod
    flags: tuple[str, ...] | None = None  # A copy has none.
    expires: bool = False
    caller: Caller | None = None  # The nodes were given this caller's keys.

    @property
    def read_only(self) -> bool:
        return self.flags is None or "--read-only=true" in self.flags


class Opened(NamedTuple):
    grant: Grant
    handle: Handle
    allowed: AccessMethod | None  # The nodes would have had this access if the bucket were not public.


def only_reads(bucket: Bucket) -> bool:
    options = (bucket.config.mount, bucket.config.mount_cached)
    return (
        bucket.mode == "COPY" or (bucket.type or "").endswith("_RO") or any(each and each.read_only for each in options)
    )


def grant(bucket: Bucket, location: Location, way: AccessMethod, settings: BucketSettings) -> Grant:
    if bucket.mode == "COPY":
        return Grant(location=location, way=way)
    given = structs.asdict(bucket.config.mount_cached or CacheOptions())
    kind, read_only = bucket.type or "", only_reads(bucket) or way == "public"
    # rclone lists a whole folder to open one file. Checkpoints are few, and a job may be watching for the next one.
    is_dataset = kind.startswith("DATASET") if kind else read_only
    listings_last = settings.dataset_dir_cache_time if is_dataset else settings.dir_cache_time
    options = {"dir_cache_time": f"{listings_last:.10g}s", **_ALWAYS, **_MODES[bucket.mode], **_TYPES.get(kind, {})}
    options |= {name: value for name, value in given.items() if value is not None}
    options["read_only"] = str(read_only).lower()
    flags = tuple(f"--{name.replace('_', '-')}={value}" for name, value in options.items())
    return Grant(location=location, way=way, flags=flags)


def for_agent(target: str, given: Grant, remote: Remote, settings: BucketSettings) -> dict[str, Any]:
    location, lasting = given.location, {} if remote.expires else remote.files
    # A store has no empty folders, so without a marker no other node could write into one that a job has just made.
    markers = "" if given.read_only else "directory_markers = true\n"
    return {
        "target": target,
        "uri": str(location),
        "remote": f"{REMOTE}:{location.bucket}/{location.path}".rstrip("/"),
        "flags": given.flags,
        "read_only": given.read_only,
        "files": {"rclone.conf": remote.config + markers, **remote.files},
        "variables": remote.variables,
        "login": hashlib.sha256(repr((remote.config, lasting)).encode()).hexdigest(),  # rclone reads these only once.
        "valid_until": remote.valid_until,
        "mount_timeout": settings.mount_timeout,
        "flush_timeout": settings.flush_timeout,
    }
