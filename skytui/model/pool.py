"""A pool: clusters that are set up once, and then take managed jobs."""

from enum import StrEnum

from msgspec import Struct

from skytui.model.task import Task
from skytui.model.workspace import DEFAULT


class PoolRequest(Struct, frozen=True, kw_only=True):
    name: str
    task: Task | None = None  # Its `pool` block gives the sizes. None only resizes a pool that exists.
    workers: int | None = None  # Wins over the task's sizes.
    ceilings: tuple[float, ...] = ()  # The `limits` of the confirmed plan for one worker.
    task_file: str | None = None  # The user may have trusted settings in this file.


class WorkerStatus(StrEnum):
    STARTING = "STARTING"
    SETTING_UP = "SETTING_UP"
    READY = "READY"
    UNREACHABLE = "UNREACHABLE"
    ENDING = "ENDING"


class Worker(Struct, frozen=True, kw_only=True):
    number: int  # Counts from 1 in each pool.
    cluster_id: str
    cluster: str
    version: int
    status: WorkerStatus = WorkerStatus.STARTING
    jobs: tuple[int, ...] = ()  # The managed jobs on it.


class PoolStatus(StrEnum):
    STARTING = "STARTING"  # No worker is ready yet.
    READY = "READY"
    FAILED = "FAILED"  # Its workers keep failing, and none is started until it is applied again.
    ENDING = "ENDING"
    ENDED = "ENDED"


class WorkerPool(Struct, frozen=True, kw_only=True):
    name: str
    owner: str
    workspace: str = DEFAULT
    status: PoolStatus = PoolStatus.STARTING
    reason: str = ""
    version: int = 1  # Of its task. Workers of an older one are replaced as they fall idle.
    resources: str = ""  # For display.
    ceilings: tuple[float, ...] = ()  # The most that a worker may cost an hour, for each of its task's alternatives.
    min_workers: int
    max_workers: int
    target: int
    workers: tuple[Worker, ...] = ()
    queued: int = 0
    last_failed: Worker | None = None  # The latest that failed, whose cluster has the logs.
    created_at: float
