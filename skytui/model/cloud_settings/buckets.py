"""The `buckets` section of config.yaml, and those of clouds that skytui uses only for their buckets."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

StoreName = Literal["s3", "gcs", "azure", "r2", "nebius", "coreweave", "vastdata", "oci"]


class BucketSettings(Struct, frozen=True, kw_only=True):
    send_credentials: tuple[StoreName, ...] = ()
    endpoints: dict[str, str] = {}  # By store.
    mount_timeout: Annotated[float, Meta(gt=0)] = 60
    flush_timeout: Annotated[float, Meta(gt=0)] = 600
    dir_cache_time: Annotated[float, Meta(gt=0)] = 10
    dataset_dir_cache_time: Annotated[float, Meta(gt=0)] = 3600
    rclone_url: str = "https://downloads.rclone.org/v1.75.2/rclone-v1.75.2-{os}-{arch}.zip"
    rclone_sha256: tuple[str, ...] = ()


class AzureSettings(Struct, frozen=True, kw_only=True):
    storage_account: str | None = None
    remote_identity: str | None = None


class OciSettings(Struct, frozen=True, kw_only=True):
    remote_identity: str | None = None
