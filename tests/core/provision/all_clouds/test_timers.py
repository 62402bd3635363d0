"""Rented machines end their own bill, with no engine and no credentials."""

import time

from skytui.model.resources import Autostop
from tests.support.clouds import becomes
from tests.support.waiting import until

UNTIL_TOLD = "echo begun; until [ -e ~/go ]; do sleep 0.1; done; echo finished"


def by_rank(aws, name):
    vms = {vm.address: vm for vm in aws.machines().values()}
    return [vms[node.address] for node in aws.box.cluster(name).nodes]


def test_autostop_stops_every_node_and_a_start_brings_back_the_last_logs(aws):
    box = aws.box
    aws.forbidden = {"ModifyInstanceAttribute"}  # Stopping is what an instance does anyway.
    box.launch("a", "aws", num_nodes=2, autostop=Autostop(idle_minutes=0), run=UNTIL_TOLD)
    vms = by_rank(aws, "a")
    box.client.stop_engine()
    for vm in vms:
        assert not vm.root("grep -rl aws_secret_access_key /home /root", check=False)
        vm.root("touch /home/ubuntu/go")
    until(lambda: not any(vm.is_on for vm in vms))
    seen_off_at = time.time()
    becomes(box, "a", "STOPPED", "autostop after 0 idle minutes")
    assert len(aws.machines()) == 2
    assert box.client.job("a").status == "LOST"
    assert box.cluster("a").periods[0].end > seen_off_at, "AWS gives no time, and a job was running"
    box.finish(box.client.start("a", Autostop(idle_minutes=60, down=True)))
    assert box.cluster("a").periods[0].end < seen_off_at
    assert box.cluster("a").autostop_enforcer == "node, then engine"
    until(lambda: box.client.job("a").status == "SUCCEEDED")
    assert box.output("a").count(b"finished") == 2
    assert "login: ubuntu" in box.run("exec", "a", "--", 'echo "login: $USER"').stdout


def test_the_timer_runs_again_after_a_reboot(aws):
    box = aws.box
    box.launch("a", "aws", autostop=Autostop(idle_minutes=0), run=UNTIL_TOLD)
    box.wait_for_output("a", "begun")
    (vm,) = aws.machines().values()
    box.client.stop_engine()
    vm.reboot()
    assert vm.is_on
    until(lambda: not vm.is_on)
    becomes(box, "a", "STOPPED", "autostop")


def test_a_worker_ends_itself_once_its_head_has_gone(aws):
    box = aws.box
    box.launch("a", "aws", num_nodes=2, autostop=Autostop(idle_minutes=0, down=True), run=UNTIL_TOLD)
    head, worker = by_rank(aws, "a")
    until(lambda: worker.root("cat /home/ubuntu/.skytui-node/*/countdown.json", check=False))
    box.client.stop_engine()
    aws.delete_outside(next(key for key, vm in aws.machines().items() if vm is head))
    until(lambda: not aws.machines())
    becomes(box, "a", "TERMINATED")


def test_once_autodown_is_called_off_a_poweroff_only_stops(aws):
    box = aws.box
    box.launch("a", "aws", autostop=Autostop(idle_minutes=60, down=True))
    box.finish(box.client.set_autostop("a", None))
    box.run("ssh", "a", "--", "sudo", "poweroff", expect=None)
    becomes(box, "a", "STOPPED", "powered off from inside")
    assert len(aws.machines()) == 1
