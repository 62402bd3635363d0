"""The engine's own stored records, which clients never see."""

from typing import Any, Literal

from msgspec import Struct

from core.engine.buckets.grants import Grant
from core.provision.contract import Machine, Order
from core.provision.port_policy import PortPolicy
from skytui.model.cluster import Cause
from skytui.model.job import Outputs, Snapshot
from skytui.model.requests import Caller, CopyRequest, LaunchRequest
from skytui.model.resources import Autostop, Budget, Opening

# What a teardown keeps the cluster for. "collectable" leaves out what only a person could find or judge: an output
# that is not where it was expected, and buckets whose state is unknown.
Keeps = Literal["everything", "collectable", "nothing"]


class Access(Struct, frozen=True):
    """The account in which something was made, and a reference to the credentials that opened it."""

    cloud: str
    region: str | None
    account: str
    caller: Caller
    config: dict[str, Any] = {}  # The task's own, which may choose the account too.


class PortState(Struct, frozen=True, kw_only=True):
    """Says who is to reach a cluster's ports, and whether its firewall has been set to that."""

    policy: PortPolicy
    shared: tuple[Opening, ...]
    local_user: bool  # Someone on the engine's machine has asked for ports, so the engine's address is theirs.
    address: str = ""  # The user's, as the head sees it. Empty if it sees another machine's.
    applied: bool = False
    pools_own: tuple[Opening, ...] = ()  # What a worker shares when none of its jobs asks for anything else.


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
    counting_down: bool = False  # At the latest news nothing held its timer, so it was to fire at `awake_until`.
    off_time_guessed: bool = False  # Its head powered itself off, and the provider did not say when.
    unproven: str = ""  # The reason of an autodown that waits for the head's disk to show that the timer fired.
    cannot_switch: bool = False  # The account may not make its machines terminate on a poweroff, so they stop.
    key_tested_in: str = ""  # The latest operation that has given its nodes the user's node key, and tested it.
    priced_until: float = 0  # A spot price that moves has been booked up to this time.
    wiped: tuple[int, ...] = ()  # The ranks from which skytui's folder was deleted, until they have been repaired.
    repaired_at: float = 0  # When the latest such repair began.
    hook_time: float = 0  # The timeouts of the hooks that its nodes have, added up.
    buckets: dict[str, Grant] = {}  # Those that are mounted, by target.
    uploads: dict[str, str] = {}  # The digest of the last tree that was sent to each target.
    ports: PortState | None = None
    ending_reason: str = ""  # Of a stop or teardown that is under way.
    ending_since: float | None = None
    output_jobs: tuple[int, ...] = ()  # The jobs whose outputs the nodes keep, until we release them.
    unflushed: str = ""  # What is known not to have reached its bucket.
    flush_unseen: bool = False  # The machines went off without our seeing their last writes reach their buckets.
    guards_results: bool = False  # Its timers have been told that the nodes may have the only copy of a result.
    timed_out: bool = False  # A timer has stopped it, and the collector has yet to go on from there.
    keeps: Keeps = "nothing"  # Of a teardown that is under way.

    @property
    def has_writable_buckets(self) -> bool:
        return not all(grant.read_only for grant in self.buckets.values())

    @property
    def may_hold_results(self) -> bool:
        return self.guards_results or bool(self.output_jobs) or self.has_writable_buckets


class ManagedLaunchOptions(Struct, frozen=True, kw_only=True):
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
    snapshots: dict[str, Snapshot] = {}  # The files of its task, or of its copy, by their local path.
    has_secrets: bool = False
    skip_setup: bool = False
    skip_mounts: bool = False
    keep_objects: bool = False  # Its task has run before, and may have changed what its buckets were filled with.
    autostop: Autostop | None = None
    budget: Budget | None = None  # Of a start.
    retry_until_up: bool = False
    retry_timeout: float | None = None  # Seconds of retrying, for work that nobody is watching.
    managed_options: ManagedLaunchOptions | None = None
    variables: dict[str, str] = {}  # Further ones for its job.
    force: bool = False
    purge: bool = False
    job_ids: tuple[int, ...] = ()
    copy: CopyRequest | None = None
    outputs: Outputs | None = None  # Of a managed job's attempt.
    keeps: Keeps | None = None  # Of a teardown. None leaves it as it is.
    after_start: bool = False  # This stop or teardown waits for the start before it, which lets it collect results.
    reason: str = ""
    cause: Cause = "user"
    since: float | None = None  # When a stop or teardown that we only noticed took place.


class Secrets(Struct, frozen=True, kw_only=True):
    """Kept in a private file for as long as the operation is open."""

    request: LaunchRequest
    git_credentials: dict[str, str] = {}  # Only work that 0.2.0 accepted still needs them.
