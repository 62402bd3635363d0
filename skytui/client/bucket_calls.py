"""The calls for the buckets that skytui has made: `client.buckets`."""

from skytui.client.stream import Opener
from skytui.model.bucket import ManagedBucket


class BucketCalls:
    def __init__(self, open_call: Opener) -> None:
        self._open = open_call

    def all(self) -> list[ManagedBucket]:
        return self._open("buckets", list[ManagedBucket]).result()

    def delete(self, bucket_id: str, *, purge: bool = False, wait: bool = True) -> str:
        """With all that it holds. Returns what became of it. With `purge`, it is forgotten even if that fails."""
        return self._open("delete_bucket", str, bucket=bucket_id, purge=purge, wait=wait).result()
