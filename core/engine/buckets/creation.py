"""Makes a named bucket, or finds it, and notes who uses it."""

import time

from core.engine.buckets.records import Custody
from core.engine.operations.run import Run
from core.provision.base import tags
from core.provision.base.names import slug
from core.provision.object_stores.contract import Handle, Sight
from core.provision.object_stores.locations import Location
from skytui.model.bucket import BucketStatus, ManagedBucket
from skytui.model.errors import BadCredentials, BadInput, BadRequest
from skytui.model.task import Bucket


async def ensure(run: Run, bucket: Bucket, location: Location, handle: Handle, region: str | None) -> None:
    """With its lock held."""
    records, uri = run.bench.buckets, location.root
    custody = records.custody.get(uri)
    if custody:
        fix = f"Use that endpoint's credentials, another name, or `skytui storage delete --purge {location.bucket}`."
        custody.require_endpoint(handle.endpoint, fix)
    sight = await handle.look()
    if sight is Sight.DENIED:
        fix = "All users of a store share its names: choose another, or use the account that has it."
        raise BadInput(f"{uri} exists, and your credentials do not open it.", fix=fix)
    if sight is Sight.MISSING:
        await _create(run, bucket, location, handle, region)
    elif custody and not await is_ours(custody, handle, sight, run.bench.store.home_id):
        records.forget(uri)
    if uri not in records.made:
        unkept = "" if bucket.persistent else ", in spite of `persistent: false`"
        run.note(f"{'warning: ' if unkept else ''}{uri} was not made by this skytui, which never deletes it{unkept}")
        return
    if records.custody[uri].origin is None:
        await handle.mark({tags.HOME: run.bench.store.home_id, tags.OWNER: slug(run.operation.owner)})
        records.update(uri, {"origin": await handle.origin()})
    if records.made[uri].persistent and not bucket.persistent:
        run.note(f"warning: {uri} is already persistent, and stays so; `skytui storage delete` deletes it")
    persistent = records.made[uri].persistent or bucket.persistent
    at_home = records.made[uri].workspace == run.cluster.workspace  # Another's account may be unable to delete it.
    records.update(
        uri,
        {"caller": run.arguments.caller} if at_home else None,
        status=BucketStatus.READY,
        reason="",
        persistent=persistent,
    )
    hold(run, uri)


async def is_ours(custody: Custody, handle: Handle, sight: Sight, home_id: str) -> bool:
    """And not a later one of the same name. One whose creation was cut short has never been filled."""
    origin = await handle.origin()
    if custody.origin is None:
        return origin == home_id or sight is Sight.EMPTY
    return bool(origin) and origin == custody.origin


def hold(run: Run, uri: str) -> None:
    records, job = run.bench.buckets, run.cluster.managed_job
    if custody := records.custody.get(uri):
        clusters = {each for each in custody.clusters if each in run.bench.clusters.live} | {run.cluster_id}
        jobs = {each for each in (*custody.jobs, job) if each is not None and each in records.open_jobs}
        pools = records.pools_using(uri)
        if pool := records.pools.get(run.cluster.pool or ""):  # It outlives each of its workers.
            pools[pool.name] = pool.created_at
        users = {"clusters": tuple(sorted(clusters)), "jobs": tuple(sorted(jobs)), "pools": pools}
        records.update(uri, users, used_at=time.time())


async def _create(run: Run, bucket: Bucket, location: Location, handle: Handle, region: str | None) -> None:
    records, uri, now = run.bench.buckets, location.root, time.time()
    intent = ManagedBucket(
        id=uri,
        name=location.bucket,
        store=location.store,
        owner=run.operation.owner,
        workspace=run.cluster.workspace,
        persistent=bucket.persistent,
        created_at=now,
        used_at=now,
    )
    records.save(intent, Custody(location=location, endpoint=handle.endpoint, caller=run.arguments.caller))
    hold(run, uri)
    await run.until_saved()
    run.progress(f"creating {uri}")
    try:
        await handle.create(region)
    except (BadRequest, BadCredentials):
        records.forget(uri)
        raise
    run.note(f"created {uri}")
