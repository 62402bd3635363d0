"""Managed jobs on machines that are taken away."""

import itertools
import shlex

from skytui.model.managed import PoolRequest
from skytui.model.resources import JobRecovery, Resources
from tests.support.clouds import banners, becomes
from tests.support.managed import ended, job, logs, running, submit, task_on
from tests.support.waiting import until

SPOT = Resources(use_spot=True)
UNTIL_TOLD = "until [ -e ~/go ]; do sleep 0.05; done"


def checkpointing(store):
    """Return a task that adds up 1 to 7, a step each time that it is told, with its checkpoint on another host."""
    at_store = shlex.join(["ssh", "-i", "key", "-o", "StrictHostKeyChecking=no", "-o", "LogLevel=ERROR", store])
    return f"""
        read step sum < <({at_store} "cat $SKYPILOT_TASK_ID 2>/dev/null || echo 0 0")
        while [ $step -lt 7 ]; do
            {UNTIL_TOLD}; rm ~/go
            step=$((step + 1)); sum=$((sum + step))
            {at_store} -n "echo $step $sum >$SKYPILOT_TASK_ID"
            echo step $step
        done
        echo sum $sum"""


def test_a_checkpointing_job_survives_five_preemptions_a_cut_and_a_killed_engine(sky):
    aws, box, hosts = sky.open("aws"), sky.box, sky.hosts
    hosts.boot(1)
    box.write("src/key", hosts.key.read_bytes()).chmod(0o600)
    box.configure(provision={"ssh_timeout": 2})
    most_machines = []
    aws.on_call = lambda moment, name: name == aws.create_call and most_machines.append(len(aws.machines()))
    job_id = submit(
        box, task_on("aws", SPOT, file_mounts={"~/sky_workdir/key": "src/key"}, run=checkpointing("ubuntu@10.77.0.1"))
    )

    def step(number, attempts):
        found = running(box, job_id, attempts)
        ((instance, vm),) = aws.machines().items()
        vm.root("touch /home/ubuntu/go")
        box.wait_for_output(found.cluster, f"step {number}")
        return found, instance, vm

    for number in range(1, 6):
        aws.preempt(step(number, attempts=number)[1])
    found, _, vm = step(6, attempts=6)
    hosts.cut(vm.number)
    becomes(box, found.cluster, "UNREACHABLE")
    assert until(lambda: "no contact" in job(box, job_id).reason)
    box.kill_engine()
    vm.root("touch /home/ubuntu/go")
    hosts.heal(vm.number)

    done = ended(box, job_id)
    assert (done.status, done.recoveries) == ("SUCCEEDED", 5)
    assert "".join(logs(box, done)) == "".join(f"step {number}\n" for number in range(1, 8)) + "sum 28\n"
    assert all(attempt.outcome == "lost" and attempt.spent > 0 for attempt in done.attempts[:5])
    regions = [attempt.infra.split("/")[1] for attempt in done.attempts]
    assert all(earlier != later for earlier, later in itertools.pairwise(regions))
    assert max(most_machines) == 1
    until(lambda: not aws.machines() and not aws.leftovers())


def test_a_program_that_fails_because_its_peer_went_is_recovered_in_the_same_region(sky):
    aws, box = sky.open("aws"), sky.box
    box.configure(jobs={"watch_interval": 3600})
    wanted = Resources(use_spot=True, job_recovery=JobRecovery(strategy="FAILOVER"))
    found = running(box, submit(box, task_on("aws", wanted, num_nodes=2, run=f"{UNTIL_TOLD}; exit $(cat ~/go)")))
    head, worker = (node.address for node in box.cluster(found.cluster).nodes)
    vms = {vm.address: (instance, vm) for instance, vm in aws.machines().items()}
    sky.hosts.cut(vms[worker][1].number)
    aws.preempt(vms[worker][0])
    vms[head][1].root("echo 1 >/tmp/go; mv /tmp/go /home/ubuntu")
    again = running(box, found.id, attempts=2)
    assert again.attempts[0].outcome == "lost"
    # Not the zone: a first plan names it by its id if AWS is slow to answer.
    assert again.attempts[1].infra.split("/")[:2] == again.attempts[0].infra.split("/")[:2]
    assert len(aws.machines()) == 2


def test_a_job_whose_machine_ended_itself_unseen_is_not_run_again(sky):
    aws, box = sky.open("aws"), sky.box
    box.configure(jobs={"idle_minutes": 0})
    found = running(box, submit(box, task_on("aws", SPOT, run=UNTIL_TOLD)))
    (vm,) = aws.machines().values()
    box.client.stop_engine()
    vm.root("touch /home/ubuntu/go")
    until(lambda: not aws.machines())
    done = ended(box, found.id)
    assert (done.status, len(done.attempts)) == ("LOST", 1)
    assert "before an engine saw its result" in done.reason


def test_a_machine_that_can_stop_keeps_the_result_for_the_next_engine(sky):
    aws, box = sky.open("aws"), sky.box
    box.configure(jobs={"idle_minutes": 0}, provision={"settle_time": 30})
    found = running(box, submit(box, task_on("aws", run=f"{UNTIL_TOLD}; echo 7 | tee answer"), outputs=("answer",)))
    box.configure()
    (vm,) = aws.machines().values()
    box.client.stop_engine()
    vm.root("touch /home/ubuntu/go")
    until(lambda: not vm.is_on)
    done = ended(box, found.id)
    assert (done.status, logs(box, done)) == ("SUCCEEDED", ["7\n"])
    assert (box.home.outputs / "1/answer").read_text() == "7\n"
    assert not aws.leftovers()


def test_a_lost_worker_is_replaced_and_its_job_runs_again(sky):
    aws, box = sky.open("aws"), sky.box
    box.client.managed.apply_pool(PoolRequest(name="p", task=task_on("aws", SPOT, setup="echo ready >~/set-up")))
    found = running(box, submit(box, task_on("", run=f"{UNTIL_TOLD}; cat ~/set-up"), pool="p"))
    aws.preempt(*aws.machines())
    running(box, found.id, attempts=2)
    (vm,) = aws.machines().values()
    vm.root("touch /home/ubuntu/go")
    done = ended(box, found.id)
    assert (done.status, done.recoveries, done.cluster, logs(box, done)[-1]) == ("SUCCEEDED", 1, "p-2", "ready\n")


def test_a_recovery_waits_for_new_keys_of_the_same_account_and_none_is_stored(sky):
    aws, box = sky.open("aws"), sky.box
    aws.credentials_file.unlink()
    box.env |= {"AWS_ACCESS_KEY_ID": aws.key, "AWS_SECRET_ACCESS_KEY": "hush-first"}
    found = running(box, submit(box, task_on("aws", SPOT, run=UNTIL_TOLD)))
    box.client.stop_engine()
    aws.preempt(*aws.machines())
    box.env |= {"AWS_ACCESS_KEY_ID": aws.new_account(), "AWS_SECRET_ACCESS_KEY": "hush-other"}
    assert "came from variables" in until(lambda: banners(box))[0]
    assert len(job(box, found.id).attempts) == 1

    aws.keys["AKIATESTROTATED"] = aws.account
    box.env |= {"AWS_ACCESS_KEY_ID": "AKIATESTROTATED", "AWS_SECRET_ACCESS_KEY": "hush-second"}
    running(box, found.id, attempts=2)
    assert len(aws.machines()) == 1
    assert not any(b"hush-" in path.read_bytes() for path in box.home.root.rglob("*") if path.is_file())
