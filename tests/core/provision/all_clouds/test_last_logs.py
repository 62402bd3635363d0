"""A rented machine's logs are downloaded before it is terminated, unless it stays out of reach."""

from tests.support.processes import gate
from tests.support.waiting import until


def test_a_cut_that_heals_in_time_and_a_job_taken_for_lost_cost_no_byte(aws):
    box, hosts = aws.box, aws.rack.hosts

    def stop_after_unseen_output(lines):
        box.exec("a", f"echo ready; {gate('/tmp/go')}; rm /tmp/go; seq {lines}; sleep 600")
        box.wait_for_output("a", "ready")
        (vm,) = aws.machines().values()
        hosts.cut(vm.number)
        vm.root("install -o ubuntu /dev/null /tmp/go")
        until(lambda: vm.root(f"tail -qn1 ~ubuntu/.skytui-node/*/jobs/*/output.log | grep -x {lines}", check=False))
        return box.client.stop("a")

    box.configure(provision={"ssh_timeout": 2})
    box.launch("a", "aws")
    stop = stop_after_unseen_output(3)
    until(lambda: box.home.operation_log(stop.id).exists())
    assert "ssh node 0" in until(box.home.operation_log(stop.id).read_text)
    hosts.heal_all()
    box.finish(stop)
    assert (box.client.job("a").status, box.output("a")) == ("CANCELLED", b"ready\n1\n2\n3\n")

    box.finish(box.client.start("a"))
    box.configure(provision={"ssh_timeout": 2, "reconnect_timeout": 1})
    box.finish(stop_after_unseen_output(5_000_000))
    assert (box.client.job("a").status, box.output("a")) == ("LOST", b"ready\n")
    box.configure()
    box.client.start("a")
    box.finish(box.client.stop("a"))
    assert box.output("a").endswith(b"\n5000000\n")
