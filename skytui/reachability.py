"""Tells which jobs' states are unknown, because their machines no longer answer."""

from collections.abc import Mapping

from skytui.model.cluster import Cluster
from skytui.model.job import Job
from skytui.model.managed import ManagedJob
from skytui.model.states import ClusterStatus, JobStatus

UNKNOWN = "UNKNOWN"
_ON_A_NODE = (JobStatus.SETTING_UP, JobStatus.RUNNING)


def why_unknown(job: Job | ManagedJob, clusters: Mapping[str, Cluster]) -> str:
    """Return why the job's state is unknown, or an empty string. `clusters` are by id."""
    if isinstance(job, Job):
        cluster = None if job.status.ended else clusters.get(job.cluster_id)
    else:
        is_placed = job.status in _ON_A_NODE and job.attempts and not job.attempts[-1].outcome
        cluster = clusters.get(job.attempts[-1].cluster_id) if is_placed else None
    # A cluster is also UNREACHABLE when only its provider is, and its nodes then still report their jobs.
    if cluster and cluster.status is ClusterStatus.UNREACHABLE and cluster.silent_nodes:
        return f"last seen {job.status}; no contact: {cluster.reason}"
    return ""
