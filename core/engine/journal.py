"""The engine's own stored records, which clients never see."""

from typing import Any

from msgspec import Struct

from core.engine.buckets.grants import Grant
from core.provision.contract import Machine, Order
from skytui.model.budget import Budget
from skytui.model.cluster import Cause
from skytui.model.requests import Caller, CopyRequest, LaunchRequest
from skytui.model.resources import Autostop


class Access(Struct, frozen=True):
    """The account in which something was made, and a reference to the credentials that opened it."""

    cloud: str
    region: str | None
    account: str
    caller: Caller
    config: dict[str, Any] = {}  # The task's own, which may choose the account too.


class Placement(Struct, frozen=True, kw_only=True):
    """Where a cluster's machines are, or may be."""

    caller: Caller  # The latest, for work that has none.
    access: Access | None = None  # Only for rented machines.
    order: Order | None = None
    machines: tuple[Machine, ...] = ()
    ceilings: tuple[float, ...] = ()  # Those of its launch, which hold over its retries and over engines.
    held_data: bool = False  # From here on, nothing but `down` may terminate them.
    aliased: bool = True  # False if its name would take over one of the user's own SSH hosts.
    stopped: bool = False
    all_off: bool = False  # At the latest listing, the provider said that none of them was running.
    awake_until: float = 0  # Its timer cannot have fired before then.
    hook_time: float = 0  # The timeouts of the hooks that its nodes have, added up.
    buckets: dict[str, Grant] = {}  # Those that are mounted, by target.
    ending_reason: str = ""  # Of a stop or teardown that is under way.
    ending_since: float | None = None


class Steering(Struct, frozen=True, kw_only=True):
    """What a managed job adds to its launch."""

    job_id: int
    priority: int
    timer: Autostop  # It stops the machines if they can be, so that the result is still there for the next engine.
    lost_in: str = ""  # The infra of the attempt before. Its region is tried last, unless the job `returns_there`.
    returns_there: bool = False


class Arguments(Struct, frozen=True, kw_only=True):
    """What an operation was asked to do, without secrets."""

    caller: Caller
    request: LaunchRequest | None = None
    has_secrets: bool = False
    skip_setup: bool = False
    skip_mounts: bool = False
    keep_objects: bool = False  # Its task has run before, and may have changed what its buckets were filled with.
    autostop: Autostop | None = None
    budget: Budget | None = None  # Of a start.
    retry_until_up: bool = False
    patience: float | None = None  # Seconds of retrying, for work that nobody is watching.
    give_up_at: float | None = None  # Older records have this instead: the operation's start plus its patience.
    steering: Steering | None = None
    variables: dict[str, str] = {}  # Further ones for its job.
    force: bool = False
    purge: bool = False
    job_ids: tuple[int, ...] = ()
    copy: CopyRequest | None = None
    reason: str = ""
    cause: Cause = "user"
    since: float | None = None  # When a stop or teardown that we only noticed took place.


class Secrets(Struct, frozen=True, kw_only=True):
    """Kept in a private file for as long as the operation is open."""

    request: LaunchRequest
    git_credentials: dict[str, str] = {}
