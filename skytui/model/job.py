"""A job: one run of a task on a cluster."""

from msgspec import Struct

from skytui.model.outputs import Outputs
from skytui.model.states import JobStatus
from skytui.model.workspace import DEFAULT


class Job(Struct, frozen=True, kw_only=True):
    cluster_id: str
    cluster: str
    id: int  # Counts from 1 in each cluster.
    name: str | None = None
    command: str = ""  # The start of its script, to tell jobs without a name apart.
    owner: str = ""
    workspace: str = DEFAULT
    status: JobStatus = JobStatus.PENDING
    reason: str = ""  # What it waits for, or why it ended.
    exit_code: int | None = None  # The script's own.
    num_nodes: int = 1
    resources: str = ""  # What it takes of each node, for display.
    submitted_at: float
    started_at: float | None = None  # Of `setup`, or of `run` if there is none.
    run_started_at: float | None = None
    ended_at: float | None = None
    hourly: float = 0.0  # Its share of the cluster's price.
    last_line: str = ""
    operation_id: str = ""  # The launch or exec, which has the task.
    outputs: Outputs | None = None
    folder: str | None = None  # Once it has started, this is the workdir or a tree of its own in it.
    files_digest: str | None = None  # The digest of the workdir that it was submitted with.
    git_commit: str | None = None
    git_dirty: bool | None = None
    inherited_digest: str | None = None  # A job without a workdir gets the one that the cluster was last sent.
    mounts: tuple[tuple[str, str], ...] = ()  # It puts these in place as it starts. Each is a target and a digest.
    blocked_by: tuple[int, ...] = ()  # It waits for these jobs, unless the user chooses another `OnConflict`.
    files_changed_by: int | None = None  # That job was started in place, and changed this one's files.
    powers_off: bool = False  # It is a managed job's, and has asked for one of its nodes to be powered off.

    def duration(self, now: float) -> float | None:
        return None if self.started_at is None else max(0.0, (self.ended_at or now) - self.started_at)

    def cost(self, now: float) -> float:
        return self.hourly * (self.duration(now) or 0) / 3600


class LogChunk(Struct, frozen=True, kw_only=True):
    offset: int  # Of `data` in the log.
    data: bytes = b""
    job: Job | None = None  # In the first and the last chunk, and whenever its status or reason changes.
