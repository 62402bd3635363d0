"""Places to measure in: an empty home, one with a long history, and the test bed's hosts."""

import contextlib
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.figures import Skipped
from core.engine.state.records import Placement
from core.store.records import Store
from skytui.model.cluster import Cluster, Period
from skytui.model.job import Job
from skytui.model.offer import Gpu, Offer, Shape
from skytui.model.states import ClusterStatus, JobStatus
from tests.support import hosts as host_bed
from tests.support.sandbox import Sandbox

CLUSTERS, JOBS = 1000, 10_000
CLUSTER_PREFIX = "sweep-"
OLDER_HALF = "z"  # A letter that only the names of the older half of the jobs hold.

_SHAPE = Shape(cpus=32, memory_gb=256, gpus=tuple(Gpu(index=index, name="A100") for index in range(4)))
_LATEST = time.time() - 7200


def last_line(row: int) -> str:
    """Text that only that row of the Jobs screen shows."""
    return f"step-{row:05}"


def stored_jobs(clusters: int = CLUSTERS, jobs: int = JOBS) -> list[Job]:
    """Newest first, as the app lists them."""
    return [
        Job(
            cluster_id=f"stored{row % clusters}",
            cluster=f"{CLUSTER_PREFIX}{row % clusters}",
            id=(jobs - 1 - row) // clusters + 1,
            name=f"train-{row}{OLDER_HALF if row >= jobs // 2 else ''}",
            status=JobStatus.FAILED if row % 7 == 6 else JobStatus.SUCCEEDED,
            exit_code=int(row % 7 == 6),
            resources="A100:4",
            submitted_at=_LATEST - 60 * row,
            started_at=_LATEST - 60 * row,
            ended_at=_LATEST - 60 * row + 50,
            hourly=2,
            last_line=last_line(row),
        )
        for row in range(jobs)
    ]


def _stored_cluster(number: int) -> Cluster:
    created = _LATEST - 60 * JOBS - number
    return Cluster(
        id=f"stored{number}",
        name=f"{CLUSTER_PREFIX}{number}",
        owner="bench",
        status=ClusterStatus.STOPPED,  # So it is listed, and the engine has no machine to connect to.
        reason="autostop",
        created_at=created,
        status_at=_LATEST,
        offer=Offer(cloud="local", shape=_SHAPE, price=2),
        periods=(Period(start=created, end=_LATEST, hourly=2),),
    )


def stock(box: Sandbox, clusters: int, jobs: int) -> None:
    """While no engine runs."""
    placement = Placement(caller=box.caller)
    with contextlib.closing(Store(box.home.database)) as store, store.transaction():
        for number in range(clusters):
            store.save_cluster(_stored_cluster(number), placement)
        for job in stored_jobs(clusters, jobs):
            store.save_job(job)


@contextlib.contextmanager
def scratch_home(prefix: Sequence[str] = ()) -> Iterator[Sandbox]:
    with tempfile.TemporaryDirectory(prefix="skytui-bench-") as folder:
        box = Sandbox(Path(folder), prefix)
        try:
            yield box
        finally:
            box.close()


@contextlib.contextmanager
def stocked_home(clusters: int = CLUSTERS, jobs: int = JOBS) -> Iterator[Sandbox]:
    """With the engine running."""
    with scratch_home() as box:
        stock(box, clusters, jobs)
        box.run("engine", "start")
        try:
            yield box
        finally:
            client = box.client
            for cluster in client.clusters():
                if not cluster.name.startswith(CLUSTER_PREFIX):
                    box.finish(client.down(cluster.id))
            client.stop_engine()
            box.home.database.unlink()  # Or the sandbox would tear down a thousand clusters that have no machines.


@contextlib.contextmanager
def real_hosts() -> Iterator[host_bed.Hosts]:
    if reason := host_bed.unavailable():
        raise Skipped(reason)
    with host_bed.Hosts() as hosts:
        yield hosts
