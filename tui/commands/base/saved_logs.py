"""Where `--sync-down` saves logs, and how."""

import contextlib
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from skytui.client.calls import Client
from skytui.client.following import output_of
from skytui.files.private import open_private
from skytui.model.errors import SkytuiError
from skytui.model.job import Job
from skytui.model.managed import ManagedJob


def folder_for(client: Client, job: Job | ManagedJob) -> Path:
    """It is named with the job's time, since ids start again in each cluster and each home."""
    submitted = time.strftime("%Y-%m-%d-%H-%M-%S", time.localtime(job.submitted_at))
    kind = job.cluster if isinstance(job, Job) else "managed_jobs"
    folder = Path(client.caller.home, "sky_logs", kind, f"{job.id}-{submitted}")
    with _writing(folder):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def save(client: Client, jobs: Iterable[tuple[str, int]], path: Path, rank: int | None = None) -> None:
    """The output so far of each job in turn. Each is its cluster's id and its own."""
    with _writing(path), open_private(path) as file:
        for cluster_id, job_id in jobs:
            file.writelines(chunk.data for _, chunk in output_of(client, cluster_id, job_id, rank=rank, follow=False))


@contextlib.contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SkytuiError(
            f"Cannot write {path}: {error.strerror}.",
            fix="To save the log elsewhere, replace -s with --no-follow --tail 0 > FILE.",
        ) from None
