"""Makes sure that a task's bucket is there, and settles the way to it that gives the nodes least."""

from core.engine.buckets import creation, filling, grants
from core.engine.buckets.planning import BucketAccess
from core.engine.operations.run import Run
from core.engine.planning import workspaces
from core.provision.object_stores.contract import Handle, Sight, Way
from core.provision.object_stores.handles import handle_on
from core.provision.object_stores.locations import KINDS, Location
from skytui.model.errors import BadCredentials, BadInput, ProviderError
from skytui.model.offer import Offer
from skytui.model.task import Bucket


async def open_bucket(
    run: Run, access: BucketAccess, bucket: Bucket, location: Location, offer: Offer
) -> tuple[Way, Handle]:
    way, handle = access.way(location.store), handle_on(location, access.context)
    if bucket.name:
        if not way:
            raise access.refusal(location)
        await workspaces.require_account_at(run.bench, KINDS[location.store].cloud, run.context)
        async with run.bench.buckets.locks[location.root]:
            region = offer.region if offer.cloud == KINDS[location.store].cloud else None
            await creation.ensure(run, bucket, location, handle, region)
            await filling.fill(run, bucket, location, handle)
        return way, handle
    creation.hold(run, location.root)
    public = handle_on(location, access.context, anonymous=True)
    try:
        open_sight = await public.look()
    except ProviderError:
        if not way:
            raise
        open_sight = Sight.DENIED
    is_public = open_sight in (Sight.EMPTY, Sight.FILLED)
    if way and not (is_public and grants.only_reads(bucket)):
        try:
            sight = await handle.look()
        except BadCredentials:
            if way == "credentials" and not is_public:
                raise
            sight = Sight.DENIED
        if sight is not Sight.DENIED or way == "identity":  # The nodes' identity may open what the user's does not.
            _require_there(bucket, location, sight)
            return way, handle if way == "credentials" else public
    _require_there(bucket, location, open_sight)
    if not is_public:
        raise BadInput(f"Your credentials do not open {location}.") if way else access.refusal(location)
    return "public", public


def _require_there(bucket: Bucket, location: Location, sight: Sight) -> None:
    if sight is Sight.MISSING:
        raise BadInput(f"There is no bucket {location.root}.", fix="To have one made, give `name` instead of a URI.")
    if sight is Sight.EMPTY and location.path and bucket.mode == "COPY":
        raise BadInput(f"There is nothing at {location}.")
