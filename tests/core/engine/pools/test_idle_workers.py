"""A pool's workers do not bill for long with no engine to give them jobs."""

from skytui.model.managed import PoolRequest
from tests.support.managed import ended, logs, running, submit, task_on
from tests.support.waiting import until


def test_a_worker_with_no_engine_stops_and_the_next_engine_reads_its_result_and_restores_the_pool(sky):
    aws, box = sky.open("aws"), sky.box
    box.configure(jobs={"worker_idle_minutes": 0.05})
    box.client.managed.apply_pool(PoolRequest(name="p", task=task_on("aws")))
    until(lambda: any(each.timer and each.timer.held_by == "pool" for each in box.client.clusters()))
    job_id = submit(box, task_on("", run="until [ -e ~/go ]; do sleep 0.05; done; echo done"), pool="p")
    running(box, job_id)
    (vm,) = aws.machines().values()
    box.client.stop_engine()
    vm.root("cd /home/ubuntu; rm .skytui-node/*/holds/*; touch go")  # The holds would run out in a minute.
    until(lambda: not vm.is_on)
    done = ended(box, job_id)
    assert (done.status, len(done.attempts), logs(box, done)) == ("SUCCEEDED", 1, ["done\n"])
    assert ended(box, submit(box, task_on("", run="true"), pool="p")).status == "SUCCEEDED"
    until(lambda: len(aws.machines()) == 1)
