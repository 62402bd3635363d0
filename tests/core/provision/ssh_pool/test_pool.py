"""Clusters on real OpenSSH hosts."""

import subprocess

import pytest

from skytui.model.errors import NodeError, NothingFits
from skytui.model.requests import LaunchRequest
from skytui.model.resources import Accelerator, Autostop, Resources
from skytui.model.states import ClusterStatus, JobStatus
from skytui.model.task import Task
from tests.support.nvidia_smi import install_nvidia_smi
from tests.support.sandbox import Sandbox
from tests.support.waiting import until

LEASE = "/var/tmp/skytui-lease"
FILES = "find /home /var/tmp /tmp -type f -exec md5sum {} + | sort; find /home /var/tmp /tmp | sort"


def processes_of_the_user(hosts, number):
    return set(hosts.root(number, "ps -u ubuntu -o state=,comm= | awk '$1 != \"Z\" { print $2 }'", check=False).split())


def test_a_two_node_job_whose_ranks_talk_and_a_down_that_leaves_the_hosts_as_they_were(lab, hosts):
    hosts.pool(lab, 1, 2)
    hosts.root(1, "su ubuntu -c 'echo mine >~/thesis; setsid -f sleep 600 </dev/null &>/dev/null'")
    before = [hosts.root(number, FILES) for number in (1, 2)]
    lab.write(
        "work/meet.py",
        "import os, socket, time\n"
        "head = os.environ['SKYPILOT_NODE_IPS'].split()[0], 29500\n"
        "if os.environ['SKYPILOT_NODE_RANK'] == '0':\n"
        "    print('met', socket.create_server(head).accept()[0].recv(99).decode())\n"
        "else:\n"
        "    while (peer := socket.socket()).connect_ex(head): time.sleep(0.05)\n"
        "    peer.sendall(socket.gethostname().encode())\n",
    )
    lab.write(
        "task.yaml",
        "num_nodes: 2\nresources: {infra: ssh/lab}\nworkdir: work\nfile_mounts: {~/data: work}\n"
        "setup: echo setup on $(hostname)\nrun: python3 meet.py\n",
    )
    output = lab.run("launch", "-y", "-c", "LoRA", "task.yaml").stdout
    assert sorted(output.splitlines()) == [
        "(rank 0) met host-2",
        "(rank 0) setup on host-1",
        "(rank 1) setup on host-2",
    ]
    assert lab.run("ssh", "LoRA-worker1", "--", "hostname; ls sky_workdir data").stdout.count("meet.py") == 2
    assert '"owner": "First.Last"' in hosts.path(2, LEASE).read_text()

    lab.run(
        "exec", "LoRA", "-d", "--num-nodes", "2", "echo started; setsid -f tail -f /dev/null; cat /dev/zero >/dev/null"
    )
    until(lambda: all({"cat", "tail"} <= processes_of_the_user(hosts, number) for number in (1, 2)))
    lab.run("stop", "-y", "LoRA")
    until(lambda: (processes_of_the_user(hosts, 1), processes_of_the_user(hosts, 2)) == ({"sleep"}, set()))
    assert hosts.path(2, LEASE).exists()
    lab.run("start", "-y", "LoRA")
    assert "met host-2" in lab.run("exec", "LoRA", "--num-nodes", "2", "python3 meet.py").stdout

    lab.run("down", "-y", "LoRA")
    assert [hosts.root(number, FILES) for number in (1, 2)] == before
    until(lambda: (processes_of_the_user(hosts, 1), processes_of_the_user(hosts, 2)) == ({"sleep"}, set()))
    assert lab.run("logs", "LoRA", "1").stdout == output


def test_a_host_that_a_colleague_has_leased_is_left_to_them(lab, hosts, tmp_path):
    colleague = Sandbox(tmp_path / "colleague", prefix=hosts.prefix)
    hosts.pool(lab, 1, 2)
    hosts.pool(colleague, 1, 2, boot=False)
    try:
        boxes = {"mine": lab, "theirs": colleague}
        task = Task(resources=(Resources(cloud="ssh"),), run="hostname")
        clients = {name: box.client for name, box in boxes.items()}
        racing = {name: client.launch(LaunchRequest(cluster=name, task=task)) for name, client in clients.items()}
        for name, operation in racing.items():
            boxes[name].finish(operation)
        assert {box.output(name) for name, box in boxes.items()} == {b"host-1\n", b"host-2\n"}
        with pytest.raises(NothingFits, match=r"leased to cluster theirs of First\.Last"):
            lab.launch("third", "ssh/lab")
    finally:
        colleague.close()


def test_gpus_are_discovered_and_a_task_without_infra_takes_the_smallest_host_that_fits(lab, hosts):
    hosts.pool(lab, 1, 2, price_per_hour=4)
    hosts.root(1, "chown ubuntu /usr/local/bin")  # The fake command keeps its state there.
    install_nvidia_smi(hosts.path(1, "/usr/local/bin"), [{}, {}], python="/usr/bin/python3")
    lab.run("launch", "-y", "-c", "small", "hostname")
    assert lab.output("small") == b"host-2\n"
    one_gpu = Resources(accelerator=Accelerator(name="h100"))
    lab.launch("big", "ssh", one_gpu, run="echo $(hostname) $CUDA_VISIBLE_DEVICES")
    assert lab.output("big") == b"host-1 0\n"
    cluster = lab.cluster("big")
    assert (str(cluster.nodes[0].shape), cluster.cost_per_hour, lab.client.job("big").hourly) == ("H100:2", 4, 2)


def test_files_that_were_there_before_are_never_replaced_or_removed(lab, hosts):
    hosts.pool(lab, 1)
    hosts.root(1, "su ubuntu -c 'cd; mkdir sky_workdir; echo old | tee sky_workdir/f same differs'")
    lab.write("work/f", "new\n")
    mounts = {"~/same": str(lab.write("old", "old\n")), "~/sky_workdir/extra": "work/f"}
    launch = lab.launch("c", "ssh/lab", workdir="work", file_mounts=mounts, run="cat f extra")
    assert lab.output("c") == b"new\nnew\n"
    assert "already has a ~/sky_workdir" in lab.home.operation_log(launch.id).read_text()
    with pytest.raises(NodeError, match="differs exists, and skytui did not put it there"):
        lab.launch("c", "ssh/lab", file_mounts={"~/differs": "work/f"})
    with pytest.raises(NothingFits, match="ubuntu cannot write the mount target /data"):
        lab.launch("c", "ssh/lab", file_mounts={"/data": "work"})
    lab.finish(lab.client.down("c"))
    assert hosts.root(1, "cd /home/ubuntu; cat sky_workdir/* same differs") == "old\n" * 3


@pytest.mark.parametrize("shell", ["/bin/bash", "/usr/bin/tcsh", "/usr/bin/fish"])
def test_banners_noisy_startup_files_and_other_login_shells_have_no_effect(lab, hosts, shell):
    hosts.pool(lab, 1, 2)
    for number in (1, 2):
        hosts.root(
            number,
            f"""
            usermod -s {shell} ubuntu
            echo 'Authorised use only' >/etc/banner; echo 'Banner /etc/banner' >/etc/ssh/sshd_config.d/banner.conf
            install -d -o ubuntu /home/ubuntu/.config /home/ubuntu/.config/fish; cd /home/ubuntu
            echo 'printf "no newline"; echo noise >/dev/stderr' | tee .bashrc .tcshrc .config/fish/config.fish
            """,
        )
        hosts.power_off(number)
    hosts.boot(1, 2)
    lab.write("it's $a !file", "synced")
    value = "a!b 'c' \"d\" $e \\f"
    lab.launch("c", "ssh/lab", num_nodes=2, workdir=".", envs={"V": value}, run='cat it*; echo "$V"')
    assert [lab.output("c", rank=rank).decode() for rank in (0, 1)] == [f"synced{value}\n"] * 2


def test_cancel_reaches_what_a_job_started_with_sudo(lab, hosts):
    hosts.pool(lab, 1)
    lab.configure(jobs={"cancel_grace": 1})
    lab.launch("c", "ssh/lab", run="sudo setsid -f sleep 654; echo started; sleep 600")
    lab.wait_for_output("c", "started")
    until(lambda: "sleep 654" in hosts.root(1, "ps -eo args"))
    lab.finish(lab.client.cancel("c"))
    assert "sleep 6" not in hosts.root(1, "ps -eo args")


def test_a_login_holds_the_timer_and_autodown_frees_the_hosts_with_the_engine_off(lab, hosts):
    hosts.pool(lab, 1, 2)
    before = [hosts.root(number, FILES) for number in (1, 2)]
    with subprocess.Popen([*hosts.ssh(1), "echo in; cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as login:
        assert login.stdout.readline() == b"in\n"
        lab.launch("c", "ssh/lab", num_nodes=2, autostop=Autostop(idle_minutes=0, down=True), run="echo done")
        until(lambda: (timer := lab.cluster("c").timer) and timer.held_by == "ssh")
        until(lambda: hosts.root(1, "cat /home/ubuntu/.skytui-node/*/collected.json", check=False) == "1")
        lab.client.stop_engine()
    until(lambda: not any(hosts.path(number, LEASE).exists() for number in (1, 2)))
    assert [hosts.root(number, FILES) for number in (1, 2)] == before
    until(lambda: lab.cluster("c").status is ClusterStatus.TERMINATED)
    assert (lab.cluster("c").reason, lab.client.job("c").status) == ("autodown", JobStatus.SUCCEEDED)


def test_down_leaves_the_contents_of_what_a_job_mounted(lab, hosts):
    hosts.pool(lab, 1)
    hosts.root(1, "install -d -o ubuntu /dataset; echo precious >/dataset/f")
    lab.launch("c", "ssh/lab", run="mkdir 'my data'; sudo mount --bind /dataset 'my data'; cat 'my data/f'")
    assert lab.output("c") == b"precious\n"
    assert "could not delete" in lab.run("down", "-y", "c").stderr
    assert hosts.root(1, "cat /dataset/f") == "precious\n"


def test_a_stopped_cluster_whose_lease_was_taken_over_does_not_start(lab, hosts):
    hosts.pool(lab, 1)
    lab.launch("c", "ssh/lab")
    lab.finish(lab.client.stop("c"))
    hosts.path(1, LEASE).write_text('{"node": "other", "cluster": "theirs", "owner": "them"}')
    assert "leased to cluster theirs of them" in lab.run("start", "-y", "c", expect=1).stderr
    assert lab.cluster("c").status is ClusterStatus.STOPPED
    hosts.path(1, LEASE).unlink()
    lab.finish(lab.client.start("c"))
    assert '"cluster": "c"' in hosts.path(1, LEASE).read_text()
