"""A job cannot disarm its machine's timers by accident."""

from skytui.model.requests import LaunchRequest
from skytui.model.resources import Autostop, Budget, Resources
from skytui.model.task import Task
from tests.support.budgets import let_pass
from tests.support.clouds import becomes
from tests.support.waiting import until

UNTIL_TOLD = "echo begun; until [ -e ~/go ]; do sleep 0.1; done"
DAEMONS = "pgrep -u ubuntu -f '[.]pyz .* daemon$'"


def test_timers_outlive_sweeping_kills_while_no_engine_runs(aws):
    box = aws.box
    sweep = "pkill -9 -f 'pytho[n]|skytui-agen[t]'"
    run = f'trap "{sweep}" EXIT; {UNTIL_TOLD}'
    task, timer = Task(resources=(Resources(cloud="aws"),), run=run), Autostop(idle_minutes=60, down=True)
    box.finish(
        box.client.launch(LaunchRequest(task=task, cluster="a", autostop=timer, budget=Budget(max_duration=3600)))
    )
    box.wait_for_output("a", "begun")
    (vm,) = aws.machines().values()
    box.client.stop_engine()

    def daemon_after(command):
        before = vm.root(DAEMONS).split()
        vm.root(command)
        until(lambda: set(vm.root(DAEMONS, check=False).split()) - set(before))

    daemon_after("pkill -u ubuntu -f '^sh -c while _PAREN[T]'")
    daemon_after("pkill -9 -u ubuntu -of '[.]pyz .* daemon$'")
    let_pass(box, "a", 3600, [vm])  # The job is cancelled, and its trap kills the daemon while the timer fires.
    until(lambda: not aws.machines())


def test_cron_restores_the_timer_after_all_of_the_users_processes_were_killed(aws):
    aws.box.launch("a", "aws", autostop=Autostop(idle_minutes=0, down=True), run=UNTIL_TOLD)
    aws.box.wait_for_output("a", "begun")
    (vm,) = aws.machines().values()
    aws.box.client.stop_engine()
    vm.root("pkill -STOP -u ubuntu; pkill -9 -u ubuntu")
    # This runs the line for each minute at once, where cron would take up to a minute.
    vm.root("crontab -lu ubuntu | sed -n 's/^[*] [*] [*] [*] [*] //p' | su ubuntu -c sh")
    until(lambda: not aws.machines())


WIPE = "echo 7 >m; sleep 0.5; rm -rf ~/.skytui-node; sleep 601"


def test_a_job_that_deletes_the_agent_is_lost_and_autodown_still_fires(aws):
    box = aws.box
    box.launch("a", "aws", autostop=Autostop(idle_minutes=0, down=True), run=WIPE)
    becomes(box, "a", "TERMINATED", "autodown")
    job = box.client.job(box.cluster("a").id)
    assert (job.status, job.reason, aws.machines()) == ("LOST", "skytui's folder was deleted from a node", {})


def test_a_repaired_node_runs_jobs_in_its_workdir_and_keeps_its_disk_for_outputs(aws):
    box, task = aws.box, Task(resources=(Resources(cloud="aws"),), run=WIPE)
    box.configure(jobs={"download_grace": 0})
    box.finish(box.client.launch(LaunchRequest(task=task, cluster="a", outputs=("m",))))
    becomes(box, "a", "UP", "repaired")
    box.exec("a", "cat m; pgrep -fc 'sleep 60[1]'")
    assert box.output("a", 2) == b"7\n0\n"
    box.finish(box.client.set_autostop("a", Autostop(idle_minutes=0, down=True)))
    becomes(box, "a", "STOPPED", "stopped instead")
    assert aws.machines()


def test_a_poweroff_in_the_middle_of_a_job_is_not_taken_for_the_autodown(sky):
    gcp, box = sky.open("gcp"), sky.box
    box.launch("a", "gcp", autostop=Autostop(idle_minutes=0, down=True), run=f"{UNTIL_TOLD}; sudo poweroff; sleep 601")
    box.wait_for_output("a", "begun")
    (vm,) = gcp.machines().values()
    vm.root("cd /home/*/.skytui-node/..; touch go", check=False)
    becomes(box, "a", "STOPPED", "powered off from inside")
    assert gcp.machines()
