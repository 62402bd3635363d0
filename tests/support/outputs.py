"""Launches jobs that name outputs, and reads what has arrived."""

from pathlib import Path

from skytui.model.requests import LaunchRequest
from skytui.model.resources import Autostop
from tests.support.managed import task_on


def launch(box, name, infra, run, outputs, *, down=False, task=None, **request):
    timer = Autostop(idle_minutes=0, down=True) if down else None
    task = task_on(infra, run=run, **(task or {}))
    return box.finish(
        box.client.launch(LaunchRequest(task=task, cluster=name, autostop=timer, outputs=outputs, **request))
    )


def outputs_of(box, cluster, job_id=None):
    """Wait for the download of a job's outputs, however it ends."""
    *_, (job, _) = box.client.follow_outputs(cluster, box.client.job(cluster, job_id).id)
    return job.outputs


def arrived(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in Path(folder).rglob("*") if path.is_file()}


def halted(home):
    """Return whether the timer of the node with this home has fired and finished."""
    return any('"done": true' in path.read_text() for path in Path(home).glob(".skytui-node/*/halted.json"))


def submit_without_outputs():
    """Make this process's engine submit managed jobs whose nodes do not know of their outputs."""
    from core.engine.managed import outputs

    outputs.for_attempt = lambda *_: None
