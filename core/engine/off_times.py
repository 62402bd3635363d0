"""When a rented machine went off, where its provider does not say. Its cost is booked until then."""

import time

from msgspec.structs import replace

from core.engine.journal import Placement
from core.provision.contract import MachineState, Sighting
from skytui import budgets
from skytui.model.cluster import Cluster, Period

_BY_NODES = ("node", "node, then engine")


def estimated(sighting: Sighting, cluster: Cluster, placement: Placement, heard_at: float) -> Sighting:
    """Fill in the time of the first timer that was due. With none due, a job may have run until now."""
    vanished = sighting.state is MachineState.GONE and not sighting.reason
    if sighting.since or not (sighting.by_itself or vanished):
        return sighting
    now, times = time.time(), []
    if cluster.budget and cluster.budget.enforcer in _BY_NODES and (end := budgets.deadline(cluster, now)):
        times.append(end.at)
    stays_for_results = placement.may_hold_results and not cluster.can_stop
    if placement.counting_down and cluster.autostop_enforcer in _BY_NODES and not stays_for_results:
        times.append(placement.awake_until + placement.hook_time)
    at = min(times, default=now)
    return replace(sighting, since=at) if heard_at < at < now else sighting


def corrected(periods: tuple[Period, ...], at: float) -> tuple[Period, ...]:
    """Move the start of the latest stop to the time that the node itself has noted."""
    index = max((index for index, period in enumerate(periods) if period.stopped), default=0)
    if not index:
        return periods
    running, stopped = periods[index - 1 : index + 1]
    if running.stopped or not running.start <= at <= (stopped.end or 0):
        return periods
    return (*periods[: index - 1], replace(running, end=at), replace(stopped, start=at), *periods[index + 1 :])
