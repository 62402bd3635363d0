"""The engine's calls for the buckets that it has made."""

import asyncio

from msgspec.structs import replace

from core.engine.buckets import deletion
from core.engine.context import Calls
from skytui.model.bucket import BucketStatus, ManagedBucket
from skytui.model.errors import BadInput
from skytui.model.requests import Caller
from skytui.sanitise import one_line


class BucketCalls(Calls):
    def buckets(self, caller: Caller) -> list[ManagedBucket]:
        return sorted(map(self._engine.buckets.shown, self._engine.buckets.made), key=lambda bucket: bucket.name)

    async def delete_bucket(self, caller: Caller, bucket: str, purge: bool, wait: bool) -> str:
        records = self._engine.buckets
        if bucket not in records.made:
            raise BadInput(f"skytui has made no bucket {one_line(bucket)}.", fix="It deletes only those that it made.")
        deletion.require_unused(self._engine, bucket)
        caller = replace(caller, workspace=records.states[bucket].caller.workspace)  # It chooses the account.
        if not wait and not purge:
            records.update(bucket, {"caller": caller}, status=BucketStatus.DELETING)
        work = asyncio.create_task(deletion.delete(self._engine, bucket, caller, purge=purge))
        work.add_done_callback(lambda done: done.cancelled() or done.exception())  # The record has the reason.
        return await asyncio.shield(work) if wait else "being deleted"
