"""Deletes a bucket that skytui has made, once the store confirms that it is still that one."""

from core.engine.buckets import creation
from core.engine.context import EngineContext
from core.provision.object_stores.contract import ProbeResult
from core.provision.object_stores.handles import handle_on
from skytui.model.bucket import BucketStatus
from skytui.model.errors import SkytuiError, WrongState
from skytui.model.requests import Caller


async def delete(
    engine: EngineContext, uri: str, caller: Caller | None = None, *, ending: str = "", purge: bool = False
) -> str:
    """Delete the bucket, and return what became of it. Without a caller, it is kept if a launch uses it again."""
    records = engine.buckets
    async with records.locks[uri]:
        if uri not in records.made:
            return "deleted"
        if caller:
            require_unused(engine, uri)
        elif not is_due(engine, uri, ending):
            return "kept, as it is in use again"
        before = records.made[uri].status
        records.update(uri, {"caller": caller} if caller else None, status=BucketStatus.DELETING)
        try:
            outcome = await _delete_at_store(engine, uri)
        except SkytuiError as error:
            if not purge:
                # One that the user wanted gone is not deleted behind their back, after they were told that it failed.
                kept = BucketStatus.READY if before is BucketStatus.DELETING else before
                records.update(uri, status=kept, reason=f"not deleted: {error.message}")
                raise
            outcome = f"forgotten, and may remain: {error.message.removesuffix('.')}"
        records.forget(uri)
        return outcome


def is_due(engine: EngineContext, uri: str, ending: str = "") -> bool:
    bucket = engine.buckets.made[uri]
    return (not bucket.persistent or bucket.status is BucketStatus.DELETING) and not engine.buckets.users(uri, ending)


def require_unused(engine: EngineContext, uri: str) -> None:
    if users := engine.buckets.users(uri):
        raise WrongState(f"{uri} is used by {', '.join(users)}.", fix="End that first.")


async def _delete_at_store(engine: EngineContext, uri: str) -> str:
    state = engine.buckets.states[uri]
    handle = handle_on(state.location, engine.context(state.caller))
    fix = "Use the credentials that made it, or pass --purge to forget it."
    state.require_endpoint(handle.endpoint, fix)
    probed = await handle.probe()
    if probed is ProbeResult.MISSING:
        return "already gone"
    if probed is ProbeResult.DENIED:
        raise WrongState(f"Your credentials do not open {uri}.", fix=fix)
    if not await creation.is_ours(state, handle, probed, engine.store.home_id):
        return "forgotten and left as it is, since it lacks the mark of the one that skytui made"
    await handle.delete()
    return "deleted"
