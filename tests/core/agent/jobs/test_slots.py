from core.agent.jobs.slots import Slots


def job(number, gpus=0, cpus=0, nodes=1, has_setup=False, on=(0,)):
    demand = {"nodes": nodes, "cpus": cpus, "gpus": gpus, "eligible": [{"node": n, "gpus": [0, 1]} for n in on]}
    return {"id": number, "status": "PENDING", "demand": demand, "has_setup": has_setup}


def schedule(*jobs, machines=("a",)):
    slots = Slots([{"machine": machine, "cpus": 2} for machine in machines])
    return [
        [(share["node"], share["gpus"]) for share in allotment] if allotment else reason
        for _, allotment, reason in slots.schedule(jobs)
    ]


def test_fractions_fill_one_gpu_before_the_next():
    thirds = [job(n, gpus=1 / 3) for n in (1, 2, 3)]
    assert schedule(*thirds, job(4, gpus=1), job(5, gpus=0.5)) == [*[[(0, [0])]] * 3, [(0, [1])], "waiting for GPUs"]


def test_a_small_job_does_not_pass_a_large_one_that_waits_for_the_same_thing():
    assert schedule(job(1, gpus=1), job(2, gpus=2), job(3, gpus=1), job(4, cpus=1)) == [
        [(0, [0])],
        "waiting for GPUs",
        "waiting for GPUs",
        [(0, [])],
    ]


def test_jobs_of_no_size_run_beside_a_full_node_but_not_without_limit():
    outcome = schedule(job(1, cpus=2), job(2, cpus=1), *(job(n) for n in range(3, 8)))
    assert outcome == [[(0, [])], "waiting for CPUs", *[[(0, [])]] * 4, "waiting for a free slot"]


def test_a_multi_node_job_gets_all_its_nodes_or_none():
    outcome = schedule(job(1, gpus=2, on=[1]), job(2, gpus=1, nodes=2, on=[0, 1]), machines="ab")
    assert outcome == [[(1, [0, 1])], "waiting for GPUs"]


def test_nodes_of_one_machine_get_different_gpus():
    assert schedule(job(1, gpus=1, nodes=2, on=[0, 1]), machines="aa") == [[(0, [0]), (1, [1])]]


def test_jobs_wait_for_an_earlier_setup():
    assert schedule(job(1, has_setup=True), job(2)) == [[(0, [])], "waiting for the setup of job 1"]
