"""Estimates when a rented machine went off, if its provider does not say. Its cost is booked until then."""

import time

from msgspec.structs import replace

from core.engine.state.records import Placement
from core.provision.contract import MachineState, MachineStatus
from skytui import budgets
from skytui.model.cluster import Cluster, Period

_BY_NODES = ("node", "node, then engine")
_TIME_TO_GO_OFF = 360  # A node may wait for an engine after a reboot, and then ends its jobs and shuts down.


def estimated(status: MachineStatus, cluster: Cluster, placement: Placement, heard_at: float) -> MachineStatus:
    """Fill in the latest time at which a timer can have ended it. With none due, it may have run until now."""
    vanished = status.state is MachineState.GONE and not status.reason
    # No timer cuts the last upload to a bucket short.
    if status.since or not (status.by_itself or vanished) or placement.has_writable_buckets:
        return status
    now, times = time.time(), []
    if cluster.budget and cluster.budget.enforcer in _BY_NODES and (end := budgets.deadline(cluster, now)):
        times.append(end.at + _TIME_TO_GO_OFF)
    stays_for_results = placement.may_hold_results and not cluster.can_stop
    timer = cluster.autostop
    # A login needs no engine, and may have held the countdown for any time.
    is_certain = placement.counting_down and timer and timer.wait_for != "jobs_and_ssh" and not stays_for_results
    if timer and is_certain and cluster.autostop_enforcer in _BY_NODES:
        hooks = placement.hook_time + (timer.hook_timeout if timer.hook else 0)
        times.append(placement.awake_until + hooks + _TIME_TO_GO_OFF)
    at = min(times, default=now)
    return replace(status, since=at) if heard_at < at < now else status


def corrected(periods: tuple[Period, ...], at: float) -> tuple[Period, ...]:
    """Move the start of the latest stop to the time that the node itself has noted."""
    index = max((index for index, period in enumerate(periods) if period.stopped), default=0)
    if not index:
        return periods
    running, stopped = periods[index - 1 : index + 1]
    if running.stopped or not running.start <= at <= (stopped.end or 0):
        return periods
    return (*periods[: index - 1], replace(running, end=at), replace(stopped, start=at), *periods[index + 1 :])
