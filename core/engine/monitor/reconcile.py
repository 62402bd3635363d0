"""Whether what a provider says of a cluster's machines means that the cluster has stopped, or ended."""

import time
from collections.abc import Sequence
from typing import NamedTuple, get_args

from core.agent.lifecycle.autostop import idle_reason
from core.provision.contract import MachineState, Sighting
from skytui import budgets
from skytui.model.cluster import Cause, Cluster, Culprit, Shutdown
from skytui.model.operation import Kind

REMOVED = "its nodes were removed outside skytui"
OFF = (MachineState.STOPPED, MachineState.GONE)
_CLOCK_MARGIN = 5
_EARLY_MARGIN = 15  # `awake_until` is stored only to within some seconds.
_STOPPED = "stopped outside skytui"
_POWERED_OFF = "powered off from inside"
_CLOCK_TOLERANCE = 2
WATCHED_UNTIL = 30  # A head that was heard this many seconds before it went off has no news on its disk.


class Verdict(NamedTuple):
    kind: Kind
    reason: str
    since: float | None  # When the last node went off. None if it is still on.
    cause: Cause = "provider"
    unproven: str = ""  # It is torn down for this reason, if its disk shows that its timer has fired.


class Evidence(NamedTuple):
    cluster: Cluster
    sightings: Sequence[Sighting]
    halting: str  # The reason that the head gave, if we saw its timer fire.
    awake_until: float
    heard_at: float = 0  # When this engine last heard from the head.
    mid_job: bool = False  # We saw the head go down while a job held its idle timer.
    guessed: bool = False  # The time at which the head went off is our estimate.

    @property
    def timer_fired(self) -> bool:
        """Return whether that is known, since a user's own poweroff looks the same from outside."""
        head = self.sightings[0]
        return bool(self.halting or head.fired or (head.since and not self.guessed and self.overdue(head)))

    @property
    def before_its_timer(self) -> bool:
        """Return whether a plain cluster's head went off before its idle timer can have fired."""
        since = self.sightings[0].since
        early = bool(since and since < self.awake_until - _EARLY_MARGIN)
        return (early or self.mid_job) and not (self.cluster.managed_job or self.cluster.pool)

    def cause(self, sighting: Sighting) -> Cause:
        """Of a machine's no longer running."""
        might_have_fired = self.cluster.autostop and time.time() > self.awake_until - _CLOCK_MARGIN
        if sighting.state is MachineState.STOPPED and self.before_its_timer:
            might_have_fired = False
        if self.halting or sighting.fired or self.overdue(sighting) or (might_have_fired and sighting.by_itself):
            return "timer"
        return "unknown" if might_have_fired and (sighting.doubtful or not sighting.reason) else "provider"

    def overdue(self, sighting: Sighting) -> str:
        """The budget's reason, if it had run out by the time that this machine went off."""
        end = budgets.deadline(self.cluster, time.time())
        return end.reason if end and end.at <= (sighting.since or time.time()) + _CLOCK_TOLERANCE else ""

    @property
    def all_gone(self) -> bool:
        return all(sighting.state is MachineState.GONE for sighting in self.sightings)

    @property
    def loss(self) -> str:
        """Return the provider's word that it has taken a node away."""
        for rank, sighting in enumerate(self.sightings):
            if _went_off(sighting) and self.cause(sighting) == "provider":
                return f"node {rank}: {sighting.reason or f'it is {sighting.state}'}"
        return ""

    @property
    def shutdown(self) -> Shutdown | None:
        """Return who turned a rented node off. Of several nodes, the one that is least the job's doing decides."""
        blamed = [(by, rank) for rank, each in enumerate(self.sightings) if (by := self._culprit(each))]
        if not blamed:
            return None
        by, rank = min(blamed, key=lambda pair: get_args(Culprit).index(pair[0]))
        head, sighting = self.sightings[0], self.sightings[rank]
        unwatched = (head.since or time.time()) - self.heard_at > WATCHED_UNTIL
        has_disk = head.state in (MachineState.STOPPING, MachineState.STOPPED)
        reason = sighting.reason or (_POWERED_OFF if sighting.by_itself else f"it is {sighting.state}")
        ask_disk = has_disk and (unwatched or by not in ("preemption", "other"))
        return Shutdown(by=by, reason=f"node {rank}: {reason}", ask_disk=ask_disk)

    def _culprit(self, sighting: Sighting) -> Culprit | None:
        if not _went_off(sighting) or self.halting or self.overdue(sighting):
            return None
        if sighting.by_itself and not sighting.doubtful:
            return "guest"  # The idle timer looks the same, but it fires only after the job has its result.
        if self.cause(sighting) != "provider":
            return None
        if sighting.preempted:
            return "preemption"
        if sighting.by_itself:
            return "guest or host"
        spot = self.cluster.offer and self.cluster.offer.spot
        return "guest or preemption" if sighting.doubtful or (spot and not sighting.reason) else "other"


def _went_off(sighting: Sighting) -> bool:
    """Some providers say why a machine stops only once it has, and nothing can be decided until then."""
    explained = bool(sighting.reason or sighting.by_itself)
    return sighting.state in OFF or (sighting.state is MachineState.STOPPING and explained)


def on_own_hardware(evidence: Evidence) -> Verdict | None:
    head, autostop = evidence.sightings[0], evidence.cluster.autostop
    reason, cause = head.reason or evidence.halting or evidence.overdue(head), evidence.cause(head)
    if head.state is MachineState.GONE and (reason or evidence.all_gone):
        return Verdict("down", reason or ("autodown" if autostop and autostop.down else REMOVED), head.since, cause)
    if head.state is MachineState.STOPPED:
        return Verdict("stop", reason or _STOPPED, head.since, cause)
    return None


def on_rented(evidence: Evidence, expired: Kind | None, *, stoppable: bool) -> Verdict | None:
    """A machine that is left is terminated only for a timer that has fired, or if it can never run again."""
    head, autostop = evidence.sightings[0], evidence.cluster.autostop
    if head.state not in OFF:
        return Verdict(expired, evidence.halting, None, "timer") if expired else None
    # A worker may have been billed for long after its head.
    since, cause = max(each.since or time.time() for each in evidence.sightings), evidence.cause(head)
    kind: Kind = "down" if budgets.tears_down(evidence.cluster) else "stop"
    idle = idle_reason(autostop.idle_minutes, down=kind == "down") if autostop else _STOPPED
    by_timer = evidence.halting or evidence.overdue(head) or idle
    has_disk = head.state is MachineState.STOPPED and stoppable and evidence.cluster.can_stop
    may_be_timer = cause == "timer" or (cause == "unknown" and head.doubtful)
    if kind == "down" and has_disk and may_be_timer and not evidence.timer_fired:
        return Verdict("stop", head.reason or _POWERED_OFF, since, cause, unproven=by_timer)
    if cause == "timer" and (kind == "down" or head.state is MachineState.STOPPED):
        return Verdict(kind, by_timer, since, cause)
    if evidence.all_gone:
        if cause == "unknown" and autostop and autostop.down:  # Any reason that the provider gives is only a guess.
            return Verdict("down", "autodown, or removed outside skytui", since, cause)
        return Verdict("down", head.reason or (_POWERED_OFF if head.by_itself else REMOVED), since, cause)
    if head.state is MachineState.STOPPED:
        reason = head.reason or (_POWERED_OFF if head.by_itself else _STOPPED)
        return Verdict("stop" if stoppable else "down", reason, since, cause)
    return None
