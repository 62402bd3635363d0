"""The life of named buckets."""

from skytui.model.managed import ManagedJob, ManagedRequest, PoolRequest
from skytui.model.requests import LaunchRequest
from skytui.model.resources import Resources
from skytui.model.states import JobStatus
from skytui.model.task import Bucket, Task
from tests.support.waiting import until

LAB = (Resources(cloud="ssh"),)


def test_only_changes_are_sent_and_only_what_skytui_made_is_deleted(sky, store):
    box, ours, theirs = sky.box, store.name(), store.bucket({"theirs": "0"})
    sky.hosts.pool(box, 1)
    for path, text in {"data/same": "1", "data/changes": "2", "single": "3"}.items():
        box.write(path, text)
    buckets = {
        "~/ours": Bucket(name=ours, source=("data", "single"), mode="COPY"),
        "~/theirs": Bucket(name=theirs, source="single", mode="COPY", persistent=False),
    }
    store.open.clear()
    box.write("task.yaml", f"file_mounts: {{~/b: {{name: {ours}, source: absent, mode: COPY}}}}")
    assert "is not a file or folder" in box.run("launch", "-y", "--infra", "ssh", "task.yaml", expect=2).stderr
    operation = box.client.launch(LaunchRequest(task=Task(resources=LAB, buckets=buckets), cluster="c"))
    until(lambda: store.uploads)
    box.kill_engine()
    store.open.set()
    box.finish(operation)
    assert store.contents(ours) == {"data/same": "1", "data/changes": "2", "single": "3"}
    assert [each["name"] for each in box.json("storage", "ls")] == [ours]

    box.write("data/changes", "4")
    store.uploads.clear()
    box.launch("c", "ssh/lab", buckets=buckets, run="cat ~/ours/data/changes ~/theirs/*")
    assert (box.output("c"), store.uploads) == (b"430", ["data/changes"])
    box.finish(box.client.down("c"))
    assert store.contents(theirs) == {"theirs": "0", "single": "3"}

    for key in store.contents(ours):
        store.client.delete_object(Bucket=ours, Key=key)
    store.client.delete_bucket_tagging(Bucket=ours)  # moto would keep them for the next one.
    store.client.delete_bucket(Bucket=ours)
    store.client.create_bucket(Bucket=ours)
    assert "left as it is" in box.run("storage", "delete", "-y", "--all").stderr
    assert store.exists(ours) and box.json("storage", "ls") == []


def test_a_bucket_that_is_not_persistent_lasts_over_a_recovery_and_goes_with_the_job(sky, store):
    box, aws, name = sky.box, sky.open("aws"), store.name()
    store.keys.add(aws.key)
    box.write("seed/state", "fresh")
    run = 'if [ "$(cat /ckpt/state)" = fresh ]; then echo -n halfway >/ckpt/state; sleep 600; fi; cat /ckpt/state'
    bucket = Bucket(name=name, source="seed", persistent=False)
    task = Task(resources=(Resources(cloud="aws", use_spot=True),), buckets={"/ckpt": bucket}, run=run)
    box.client.managed.launch(ManagedRequest(tasks=(task,)))
    until(lambda: store.exists(name) and store.contents(name) == {"state": "halfway"})
    aws.preempt(*aws.machines())
    *_, job = box.client.follow(ManagedJob, 1)
    assert (job.status, box.output(job.attempts[1].cluster)) == (JobStatus.SUCCEEDED, b"halfway")
    until(lambda: not box.client.buckets.all())
    assert not store.exists(name)


def test_a_pools_bucket_outlasts_its_workers_and_a_new_one_replaces_nothing(sky, store):
    box, name = sky.box, store.name()
    sky.hosts.pool(box, 1)
    box.write("seed/state", "fresh")
    task = Task(resources=LAB, buckets={"~/b": Bucket(name=name, source="seed", mode="COPY", persistent=False)})

    def resize(workers, task=None):
        box.client.managed.apply_pool(PoolRequest(name="p", task=task, workers=workers))
        until(lambda: [each.status for each in box.client.managed.pools()[0].workers] == ["READY"] * workers)

    resize(1, task)
    store.client.put_object(Bucket=name, Key="state", Body=b"halfway")
    resize(0)
    assert [each.used_by for each in box.client.buckets.all()] == [("pool p",)]
    resize(1)
    assert store.contents(name) == {"state": "halfway"}
    box.run("jobs", "pool", "down", "-y", "p")
    until(lambda: not store.exists(name))
