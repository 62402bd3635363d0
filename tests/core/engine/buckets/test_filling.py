from unittest.mock import AsyncMock, Mock

from core.engine.buckets.records import BucketState
from core.engine.buckets.upload import fill
from core.engine.context import EngineContext
from core.engine.managed.controller import ManagedJobController
from core.engine.operations.runner import Runner
from core.engine.state.records import Arguments
from core.provision.object_stores.locations import Location
from core.store.records import Store
from skytui.home import Home
from skytui.model.bucket import ManagedBucket
from skytui.model.managed import ManagedJob, ManagedRequest
from skytui.model.requests import Caller
from skytui.model.states import JobStatus
from skytui.model.task import Bucket, Task


async def test_the_jobs_of_a_batch_fill_a_bucket_once_and_a_later_job_does_again(tmp_path):
    home, location, seed = Home(tmp_path / "home"), Location("s3", "shared"), tmp_path / "seed"
    home.create()
    seed.write_text("fresh")
    engine, store = EngineContext(home, Store(home.database)), AsyncMock(**{"objects.return_value": {}})
    made = ManagedBucket(id=location.root, name="shared", store="s3", owner="u", created_at=0, used_at=0)
    caller = Caller(user="u", home="/", cwd="/")
    engine.buckets.save(made, BucketState(location=location, endpoint="", caller=caller))
    records = ManagedJobController(engine, Runner(engine)).records
    for ids in ((4, 5, 6), (7,)):
        async with records.submissions.adding(ManagedRequest(tasks=(Task(),)), caller, {}, {}) as submission:
            records.add([ManagedJob(id=id, rank=rank, submitted_at=0) for rank, id in enumerate(ids)], submission.id)

    async def uploads_after(job_id):
        bucket, arguments = Bucket(name="shared", source=str(seed)), Arguments(caller=caller)
        known = {"cluster.managed_job": job_id, "cluster.pool": None, "request.task": Task(buckets={"/b": bucket})}
        await fill(Mock(engine=engine, arguments=arguments, secrets=None, **known), bucket, location, store)
        records.update(job_id, status=JobStatus.SUCCEEDED)
        return store.upload.await_count

    assert [await uploads_after(job_id) for job_id in (5, 4, 7, 6)] == [1, 1, 2, 2]
    engine.store.close()
