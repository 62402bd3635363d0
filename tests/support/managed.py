"""Submits managed jobs, and waits for them."""

from msgspec.structs import replace

from skytui.model.managed import ManagedJob, ManagedRequest
from skytui.model.resources import Resources
from skytui.model.task import Task
from tests.support.waiting import until


def task_on(infra, resources=None, **fields):
    cloud, _, region = infra.partition("/")
    return Task(resources=(replace(resources or Resources(), cloud=cloud or None, region=region or None),), **fields)


def submit(box, *tasks, **options):
    """The id of the job, or the ids of several."""
    ids = box.client.managed.launch(ManagedRequest(tasks=tasks, **options)).ids
    return ids if "num_jobs" in options else ids[0]


def job(box, job_id):
    with box.client.follow(ManagedJob, job_id) as changes:
        return next(iter(changes))


def ended(box, job_id):
    *_, last = box.client.follow(ManagedJob, job_id)
    return last


def running(box, job_id, attempts=1):
    def reached():
        found = job(box, job_id)
        assert not found.status.ended, found
        return found.status == "RUNNING" and len(found.attempts) == attempts and found

    return until(reached)


def logs(box, found):
    """Of each attempt that got as far as a job."""
    return [box.output(each.cluster_id, each.job_id).decode() for each in found.attempts if each.job_id]
