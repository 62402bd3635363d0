"""The engine repairs hosts from which skytui's folder was deleted."""

from tests.support.clouds import becomes


def test_every_node_is_repaired_and_down_then_leaves_no_process(lab, hosts):
    hosts.pool(lab, 1, 2)
    lab.launch("c", "ssh/lab", num_nodes=2, run="sleep 1; rm -rf ~/.skytui-node; sleep 601")
    becomes(lab, "c", "UP", "repaired")
    assert lab.client.job("c", 1).status == "LOST"
    lab.exec("c", "pgrep -fc 'sleep 60[1]'; true", num_nodes=2)
    assert lab.output("c", 2, rank=0) == lab.output("c", 2, rank=1) == b"0\n"
    assert "x00" not in repr(lab.run("down", "-y", "c").stderr)
    assert not hosts.root(1, "pgrep -u ubuntu -af 'daemo[n]'", check=False)
