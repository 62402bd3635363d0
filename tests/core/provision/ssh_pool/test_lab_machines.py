"""Hosts as labs set them up: modules, an old locale, hidden processes and certificates."""

import json
import subprocess

import pytest

from skytui.model.errors import NothingFits
from skytui.model.resources import Accelerator, Autostop, Resources
from tests.core.provision.ssh_pool.test_pool import FILES, LEASE, processes_of_the_user
from tests.support.hosts import address
from tests.support.nvidia_smi import install_nvidia_smi
from tests.support.waiting import until

LATIN_1 = r"""
cd /run
{ echo '<code_set_name> ISO-8859-1'; echo '<escape_char> /'; echo CHARMAP
  for n in {0..255}; do printf '<U%04X> /x%02x\n' $n $n; done; echo 'END CHARMAP'; } >charmap
printf '%s\n' LC_CTYPE 'punct <U0021>..<U002F>;<U003A>..<U0040>;<U005B>..<U0060>' 'END LC_CTYPE' >source
localedef --quiet -c -f ./charmap -i ./source /usr/lib/locale/de_DE.ISO-8859-1 || true
echo LANG=de_DE.ISO-8859-1 | tee /etc/default/locale >>/etc/environment
"""
# conda's hook has this shape: the program refuses `activate`, which only the function and its helpers can do.
STARTUP_FILES = """
echo 'module() { export LOADED=$LOADED$2,; }; export -f module; export TMOUT=1' >/etc/profile.d/m.sh
echo 'export FROM_PROFILE=yes; echo noise' >>/home/ubuntu/.profile
cat >>/home/ubuntu/.bashrc <<'END'
module load gcc
__conda_activate() { export CONDA_DEFAULT_ENV=$2; }
conda() { __conda_activate "$@"; }
END
"""


def test_a_job_has_what_a_login_has_and_reaches_its_peers(lab, hosts):
    hosts.pool(lab, 1, 2)
    lab.configure(jobs={"cancel_grace": 1})
    for number in (1, 2):
        hosts.root(number, LATIN_1 + STARTUP_FILES)
    hosts.root(2, "echo 'exec sh' >>/home/ubuntu/.profile")
    hosts.root(2, "echo export GLOO_SOCKET_IFNAME=ib0 >>/home/ubuntu/.bashrc")
    before = [hosts.root(number, FILES) for number in (1, 2)]
    lab.write("work/données_数据.txt", "data\n")
    run = """
        python3 -c 'import sys; print(sys.getfilesystemencoding())'; cat données_数据.txt
        module load cuda; echo $LOADED $FROM_PROFILE $TMOUT
        bash -c 'conda activate base; echo $CONDA_DEFAULT_ENV'
        [ $SKYPILOT_NODE_RANK = 0 ] || exit 0
        for address in $SKYPILOT_NODE_IPS; do ssh -o PasswordAuthentication=no $address -x echo '$(hostname)'; done
        scp données_数据.txt $address:sky_workdir/copy; rsync $address:sky_workdir/copy back; cat back
        ssh -G elsewhere true | grep -c cluster_key
        ssh $address 'echo started; sleep 654'
    """
    lab.launch("c", "ssh/lab", num_nodes=2, workdir="work", run=run)
    lab.wait_for_output("c", "started")
    until(lambda: "sleep" in processes_of_the_user(hosts, 2))
    lab.finish(lab.client.cancel("c"))
    assert "sleep" not in processes_of_the_user(hosts, 2)
    first, second = (lab.output("c", rank=rank).decode().splitlines() for rank in (0, 1))
    assert first[:9] == ["iso8859-1", "data", "gcc,cuda, yes", "base", "host-1", "host-2", "data", "0", "started"]
    assert second == ["iso8859-1", "data", "gcc,cuda,", "base"]

    hosts.root(1, "echo 'export LATER=seen' >/etc/profile.d/later.sh")
    lab.exec("c", "echo $LATER $PET_LOCAL_ADDR")
    assert lab.output("c") == b"seen\n"

    # The hosts' names resolve to loopback, where torchrun and Gloo would look for their peers.
    lab.exec("c", "echo $PET_LOCAL_ADDR $GLOO_SOCKET_IFNAME $PET_RDZV_CONF", num_nodes=2)
    assert [lab.output("c", rank=rank) for rank in (0, 1)] == [b"10.77.0.1 eth0 is_host=1\n", b"10.77.0.2 ib0\n"]

    hosts.root(2, "sed -i s/^restrict/#restrict/ /home/ubuntu/.ssh/authorized_keys")
    lab.exec("c", "true", num_nodes=2)
    assert "Permission denied" in lab.ended_job("c").reason
    assert failed_logins(hosts, 2) == 1
    lab.finish(lab.client.down("c"))
    assert [hosts.root(number, FILES) for number in (1, 2)] == before


def failed_logins(hosts, number):
    return (hosts.disk(number).parent / "log").read_text().count("by authenticating user")


def test_a_login_holds_the_timer_where_proc_hides_other_users(lab, hosts):
    hosts.pool(lab, 1)
    hosts.root(1, "mount -o remount,hidepid=2 /proc")
    command = [*hosts.ssh(1), "setsid -f sleep 600 </dev/null &>/dev/null; pgrep -c sshd; cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as login:
        assert login.stdout.readline() == b"0\n"
        lab.launch("c", "ssh/lab", autostop=Autostop(idle_minutes=0, down=True), run="true")
        until(lambda: (timer := lab.cluster("c").timer) and timer.held_by == "ssh")
    until(lambda: not hosts.path(1, LEASE).exists())


def test_hosts_that_do_not_read_authorized_keys_fail_the_launch_at_once(lab, hosts):
    hosts.pool(lab, 1, 2)
    only_central_keys = """
        mv /home/ubuntu/.ssh/authorized_keys /etc/ssh/keys; rmdir /home/ubuntu/.ssh
        echo 'AuthorizedKeysFile /etc/ssh/keys' >/etc/ssh/sshd_config.d/keys.conf
    """
    for number in (1, 2):
        hosts.root(number, only_central_keys)
        hosts.power_off(number)
    hosts.boot(1, 2)
    before = [hosts.root(number, FILES) for number in (1, 2)]
    said = lab.run("launch", "-y", "-c", "c", "--infra", "ssh/lab", "--num-nodes", "2", "true", expect=1).stderr
    assert "10.77.0.2 rejects the key" in said and "only certificates" in said
    assert failed_logins(hosts, 2) == 1
    assert [hosts.root(number, FILES) for number in (1, 2)] == before


def test_gpus_that_are_someone_elses_are_not_given_out(lab, hosts):
    def asking(count):
        return Resources(accelerator=Accelerator(name="h100", count=count))

    def install(second):
        found = [{}, second, {"mig.mode.current": "Enabled"}, {}, {}]
        install_nvidia_smi(hosts.path(1, "/usr/local/bin"), found, python="/usr/bin/python3")

    hosts.pool(lab, 1)
    hosts.root(1, "chown ubuntu /usr/local/bin; echo export CUDA_VISIBLE_DEVICES=1,2,3,GPU-40 >>/home/ubuntu/.bashrc")
    install({"memory.used": 80000, "pids": [1]})
    reasons = "GPU 2 in MIG mode; GPU 0 not in its CUDA_VISIBLE_DEVICES; GPU 1 in use by someone else"
    with pytest.raises(NothingFits, match=reasons):
        lab.launch("c", "ssh/lab", asking(3))
    show = "echo $CUDA_VISIBLE_DEVICES"
    lab.launch("c", "ssh/lab", asking(2), run=show)
    assert lab.output("c") == b"3,4\n"
    lab.exec("c", show, asking(1), envs={"CUDA_VISIBLE_DEVICES": "4"})
    assert lab.output("c") == b"4\n"
    install({})
    until(lambda: [gpu.index for gpu in lab.cluster("c").nodes[0].shape.gpus] == [1, 3, 4])


def test_a_gpu_that_someone_takes_after_the_launch_is_waited_for(lab, hosts):
    def install(number, *found):
        install_nvidia_smi(hosts.path(number, "/usr/local/bin"), found, python="/usr/bin/python3")

    def show(count):
        wanted = Resources(accelerator=Accelerator(name="h100", count=count))
        lab.exec("c", "echo $CUDA_VISIBLE_DEVICES", wanted, num_nodes=2)

    hosts.pool(lab, 1, 2)
    for number in (1, 2):
        install(number, {}, {})
    lab.launch("c", "ssh/lab", num_nodes=2)
    roots = {"memory.used": 80000, "pids": [1]}
    install(1, {}, roots)
    install(2, roots, {})
    show(1)
    assert [lab.output("c", rank=rank) for rank in (0, 1)] == [b"0\n", b"1\n"]
    show(2)
    reason = "waiting for GPUs: someone else is using GPU 1 of node 0, GPU 0 of node 1"
    until(lambda: lab.client.job("c").reason == reason)
    for number in (1, 2):
        install(number, {}, {})
    assert lab.output("c", rank=1) == b"0,1\n"


def test_nodes_reach_each_other_at_an_address_that_works(lab, hosts):
    def peers_of_a_launch():
        said = lab.run("launch", "-y", "-c", "c", "--infra", "ssh/lab", "--num-nodes", "2", show, expect=None)
        lab.run("down", "-y", "c", expect=None)
        return said.stdout + said.stderr

    show = "echo $SKYPILOT_NODE_IPS $(ssh ${SKYPILOT_NODE_IPS##*$'\\n'} hostname)"
    hosts.pool(lab, 1, 2)
    for number in (1, 2):  # Each is reached from outside at an address that is closed to the other.
        hosts.root(number, f"ip route add unreachable {address(3 - number)}; ip address add 10.79.0.1/32 dev eth0")
    said = peers_of_a_launch()
    assert "10.77.0.2 cannot be reached from 10.77.0.1 at 10.77.0.2, port 22 (No route to host)" in said
    assert "Give it an `internal_ip`" in said

    for number in (1, 2):
        hosts.root(number, f"for net in 80 81; do ip address add 10.$net.0.{number}/24 dev eth0; done")
    assert "10.80.0.1 10.80.0.2 host-2" in peers_of_a_launch()

    pool = json.loads(lab.home.node_pools.read_text())
    pool["lab"]["hosts"] = [{"ip": address(number), "internal_ip": f"10.81.0.{number}"} for number in (1, 2)]
    lab.home.node_pools.write_text(json.dumps(pool))
    assert "10.81.0.1 10.81.0.2 host-2" in peers_of_a_launch()
