"""How states and times are written. Each state has a symbol and a word, so that colour is never the only sign."""

import time
from collections.abc import Mapping
from enum import StrEnum
from typing import Any

from rich.style import Style

from skytui import contact, display
from skytui.model.cluster import Cluster
from skytui.model.managed import PoolStatus, WorkerStatus
from skytui.model.states import ClusterStatus, JobStatus, WorkStatus
from skytui.model.volume import VolumeStatus
from tui.text import ink
from tui.text.ink import Line, span

_CLUSTER_LOOKS = {
    ClusterStatus.LAUNCHING: ("◐", ink.BUSY),
    ClusterStatus.UP: ("●", ink.GOOD),
    ClusterStatus.STOPPING: ("◐", ink.WARN),
    ClusterStatus.STOPPED: ("○", ink.MUTED),
    ClusterStatus.TERMINATING: ("◐", ink.WARN),
    ClusterStatus.UNREACHABLE: ("?", ink.WARN),
    ClusterStatus.FAILED: ("✗", ink.BAD),
    ClusterStatus.TERMINATED: ("□", ink.MUTED),
}
_JOB_LOOKS = {
    JobStatus.PENDING: ("○", ink.WARN),
    JobStatus.STARTING: ("◐", ink.BUSY),
    JobStatus.RECOVERING: ("↻", ink.WARN),
    JobStatus.SETTING_UP: ("◐", ink.BUSY),
    JobStatus.RUNNING: ("●", ink.BUSY),
    JobStatus.SUCCEEDED: ("✓", ink.GOOD),
    JobStatus.FAILED: ("✗", ink.BAD),
    JobStatus.FAILED_SETUP: ("✗", ink.BAD),
    JobStatus.FAILED_NO_RESOURCE: ("✗", ink.BAD),
    JobStatus.CANCELLED: ("□", ink.MUTED),
    JobStatus.LOST: ("?", ink.WARN),
}
WORK_LOOKS = {
    WorkStatus.WAITING: ("·", ink.MUTED),
    WorkStatus.RUNNING: ("◐", ink.BUSY),
    WorkStatus.SUCCEEDED: ("✓", ink.GOOD),
    WorkStatus.FAILED: ("✗", ink.BAD),
    WorkStatus.INTERRUPTED: ("□", ink.WARN),
}
_VOLUME_LOOKS = {
    VolumeStatus.CREATING: ("◐", ink.BUSY),
    VolumeStatus.READY: ("○", ink.GOOD),
    VolumeStatus.IN_USE: ("●", ink.GOOD),
    VolumeStatus.NOT_READY: ("✗", ink.BAD),
    VolumeStatus.DELETING: ("◐", ink.WARN),
    VolumeStatus.DELETED: ("□", ink.MUTED),
}
_POOL_LOOKS = {
    "STARTING": ("◐", ink.BUSY),
    "SETTING_UP": ("◐", ink.BUSY),
    "READY": ("●", ink.GOOD),
    "UNREACHABLE": ("?", ink.WARN),
    "FAILED": ("✗", ink.BAD),
    "ENDING": ("◐", ink.WARN),
    "ENDED": ("□", ink.MUTED),
}
_LOOKS: dict[type[StrEnum], Mapping[Any, tuple[str, Style]]] = {  # By kind: each has its own RUNNING, READY or FAILED.
    ClusterStatus: _CLUSTER_LOOKS,
    JobStatus: _JOB_LOOKS,
    WorkStatus: WORK_LOOKS,
    VolumeStatus: _VOLUME_LOOKS,
    PoolStatus: _POOL_LOOKS,
    WorkerStatus: _POOL_LOOKS,
}
LAUNCH_FAILED = [span("✗ launch failed", ink.BAD)]
UNKNOWN = [span(f"? {contact.UNKNOWN}", ink.WARN)]


def status(state: StrEnum) -> Line:
    symbol, style = _LOOKS[type(state)][state]
    return [span(f"{symbol} {state}", style)]


def idle_gpu_time(cluster: Cluster, now: float, limit_minutes: float) -> float | None:
    """For how long its GPUs have been paid for and idle, once that is past the limit."""
    since = cluster.load.gpus_idle_since if cluster.load else None
    if since is None or cluster.status is not ClusterStatus.UP or not cluster.cost_per_hour:
        return None
    return now - since if now - since >= limit_minutes * 60 else None


def cost(usd: float) -> Line:
    return ink.line(display.money(usd)) if usd else ink.line("–", ink.MUTED)


def clock_time(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(moment))


def when(moment: float | None, now: float) -> str:
    return "" if moment is None else f"{clock_time(moment)}, {display.age(now - moment)} ago"
