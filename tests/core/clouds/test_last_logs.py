"""A rented machine's logs come home before it goes, whenever it can be reached."""

from tests.support.processes import gate
from tests.support.waiting import until

FREEZE_THE_LINK = "kill -STOP $(pgrep -f '^sshd: ubuntu')"


def test_a_link_that_has_died_unnoticed_and_a_job_taken_for_lost_cost_no_byte(aws):
    box, hosts = aws.box, aws.rack.hosts
    box.configure(provision={"ssh_timeout": 3})

    def print_unseen(lines, hide):
        box.exec("a", f"echo ready; {gate('/tmp/go')}; rm /tmp/go; seq {lines}; sleep 600")
        box.wait_for_output("a", "ready")
        (vm,) = aws.machines().values()
        hide(vm)
        vm.root("install -o ubuntu /dev/null /tmp/go")
        until(lambda: vm.root(f"tail -qn1 ~ubuntu/.skytui-node/*/jobs/*/output.log | grep -x {lines}", check=False))
        box.finish(box.client.stop("a"))

    box.launch("a", "aws")
    print_unseen(3, lambda vm: vm.root(FREEZE_THE_LINK))
    assert (box.client.job("a").status, box.output("a")) == ("CANCELLED", b"ready\n1\n2\n3\n")

    box.finish(box.client.start("a"))
    print_unseen(5_000_000, lambda vm: hosts.cut(vm.number))
    assert (box.client.job("a").status, box.output("a")) == ("LOST", b"ready\n")
    box.client.start("a")
    box.finish(box.client.stop("a"))
    assert box.output("a").endswith(b"\n5000000\n")
