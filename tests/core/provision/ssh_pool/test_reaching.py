"""Aliases, jump hosts, agents, host keys, and what is said when a host cannot be reached."""

import json
import subprocess

import pytest

from skytui.model.errors import NothingFits, Unreachable
from skytui.model.requests import LaunchRequest
from skytui.model.resources import Resources
from skytui.model.states import ClusterStatus
from skytui.model.task import Task
from tests.support.hosts import address
from tests.support.waiting import until

NEW_HOST_KEY = "cd /etc/ssh; rm ssh_host_ed25519_key*; ssh-keygen -qt ed25519 -N '' -f ssh_host_ed25519_key"


def user_ssh_file(lab, name, text):
    path = lab.user_home / ".ssh" / name
    path.parent.mkdir(mode=0o700, exist_ok=True)
    path.write_text(text)
    path.chmod(0o600)
    return path


def begin_launch(lab, **task):
    task = Task(resources=(Resources(cloud="ssh", region="lab"),), run="hostname", **task)
    return lab.client.launch(LaunchRequest(cluster="c", task=task))


def test_an_alias_with_include_and_proxyjump_is_reached_as_openssh_would(lab, hosts):
    hosts.boot(1, 2, 3)
    for number in (2, 3):  # Only the jump host and their peer can reach them.
        hosts.root(number, "ip route add blackhole 10.77.0.254")
    inner = f"Host gpu2\n HostName {address(2)}\nHost gpu3\n HostName {address(3)}\nHost gpu?\n ProxyJump gate\n"
    included = user_ssh_file(lab, "lab.conf", inner + f"Host gate\n HostName {address(1)}\n")
    user_ssh_file(lab, "config", f"Include {included}\nHost gpu? gate\n User ubuntu\n IdentityFile {hosts.key}\n")
    lab.home.node_pools.write_text(json.dumps({"lab": {"user": "not-the-aliases", "hosts": ["gpu2", "gpu3"]}}))
    lab.launch("c", "ssh/lab", num_nodes=2, run="echo $(hostname) $SKYPILOT_NODE_IPS")
    assert lab.output("c", rank=1) == f"host-3 {address(2)} {address(3)}\n".encode()
    assert lab.run("ssh", "c-worker1", "--", "echo $SSH_CLIENT").stdout.startswith(f"{address(1)} ")


def test_plain_ssh_and_rsync_work_after_one_include_despite_a_catch_all_user(lab, hosts):
    hosts.pool(lab, 1)
    config = user_ssh_file(lab, "config", "Host *\n  User someone-else\n")
    for _ in range(10):
        lab.launch("LoRA", "ssh/lab")
    assert config.read_text() == "Host *\n  User someone-else\n"
    lab.run("ssh", "--include")
    lab.run("ssh", "--include")
    assert config.read_text().count("Include") == 1
    assert lab.home.ssh_config.read_text().count("Host LoRA ") == 1
    subprocess.run([*hosts.prefix, "rsync", "-e", f"ssh -F {config}", lab.write("f", "sent"), "LoRA:"], check=True)
    plain = subprocess.run(
        [*hosts.prefix, "ssh", "-F", config, "LoRA", "whoami; cat f"], capture_output=True, text=True
    )
    assert (plain.stdout, plain.stderr) == ("ubuntu\nsent", "")


def test_a_key_that_only_the_callers_agent_holds(lab, hosts, tmp_path_factory):
    hosts.pool(lab, 1, identity_file=None)
    with pytest.raises(NothingFits, match="key rejected"):
        lab.launch("c", "ssh/lab")
    socket = tmp_path_factory.mktemp("a") / "s"
    with subprocess.Popen(["ssh-agent", "-D", "-a", socket], stdout=subprocess.DEVNULL) as agent:
        try:
            until(socket.exists)
            variables = {"SSH_AUTH_SOCK": str(socket)}
            subprocess.run(["ssh-add", "-q", hosts.key], env=lab.env | variables, check=True)
            assert lab.run("launch", "-y", "-c", "c", "hostname", env=variables).stdout == "host-1\n"
            assert lab.run("ssh", "c", "--", "hostname", env=variables).stdout == "host-1\n"
            lab.client.stop_engine()
            variables = {"SSH_AUTH_SOCK": str(socket.rename(socket.with_name("next")))}
            until(lambda: "key rejected" in lab.cluster("c").reason)
            lab.run("status", env=variables)
            until(lambda: lab.cluster("c").status is ClusterStatus.UP)
            lab.run("down", "-y", "c", env=variables)
        finally:
            agent.kill()


def test_refused_and_timed_out_are_told_apart_and_the_wait_has_a_limit(lab, hosts):
    hosts.pool(lab, 1, 2)
    lab.configure(provision={"ssh_timeout": 2, "ssh_wait_timeout": 1})
    subprocess.run([*hosts.ssh(2), "true"], check=True)  # So that its link address is known, and packets vanish.
    hosts.cut(2)
    hosts.pool(lab, 2, boot=False)
    with pytest.raises(Unreachable, match=r"10\.77\.0\.2: timed out after 2 s.*Gave up after 1 s.*ssh_wait_timeout"):
        lab.launch("c", "ssh/lab")
    user_ssh_file(lab, "config", "Port 2222\n")
    hosts.pool(lab, 1, boot=False)
    with pytest.raises(Unreachable, match=r"10\.77\.0\.1:2222: connection refused"):
        lab.launch("c", "ssh/lab")
    assert lab.client.clusters() == []


def test_a_launch_waits_for_a_host_with_the_last_error_and_down_interrupts_that(lab, hosts):
    hosts.pool(lab, 1, boot=False)
    lab.configure(provision={"ssh_timeout": 2})

    def waiting():
        step = lab.client.operations("c")[0].current_step
        return step and step.limit == 600 and f"ubuntu@{address(1)}: " in step.detail and "(try " in step.detail

    interrupted = begin_launch(lab)
    until(waiting)
    lab.finish(lab.client.down("c"))
    assert [each.status for each in lab.client.operations("c") if each.id == interrupted.id] == ["INTERRUPTED"]

    launch = begin_launch(lab)
    until(waiting)
    hosts.boot(1)
    lab.finish(launch)
    assert lab.output("c") == b"host-1\n"


def test_a_dead_host_is_passed_over_and_a_failed_pool_fails_over_to_the_next(lab, hosts):
    hosts.pool(lab, 1, 2)
    hosts.root(1, "chown root: /home/ubuntu; chmod 755 /home/ubuntu")  # It can be leased, but nothing can be installed.
    login = {"user": "ubuntu", "identity_file": str(hosts.key)}
    pools = {"cheap": {"hosts": [address(1)]}, "dear": {"hosts": [address(9), address(2)], "price_per_hour": 1}}
    lab.home.node_pools.write_text(json.dumps({name: pool | login for name, pool in pools.items()}))
    launch = lab.launch("c", "ssh", run="hostname")
    assert (lab.output("c"), lab.cluster("c").infra) == (b"host-2\n", "ssh/dear")
    assert "✗ ssh/cheap" in lab.home.operation_log(launch.id).read_text()
    assert not hosts.path(1, "/var/tmp/skytui-lease").exists()


def test_the_users_known_hosts_is_followed_and_never_written(lab, hosts):
    hosts.pool(lab, 1)
    user_ssh_file(lab, "config", "StrictHostKeyChecking yes\n")
    with pytest.raises(NothingFits, match="not in your known_hosts"):
        lab.launch("c", "ssh/lab")
    known = user_ssh_file(lab, "known_hosts", f"{address(1)} {hosts.key.with_suffix('.pub').read_text()}")
    with pytest.raises(NothingFits, match=r"host key changed .*ssh-keygen -f .* -R 10\.77\.0\.1"):
        lab.launch("c", "ssh/lab")
    known.write_text("garbage\n" + hosts.known_hosts.read_text())
    lab.launch("c", "ssh/lab")
    assert known.read_text() == "garbage\n" + hosts.known_hosts.read_text()


def test_a_key_that_changes_after_first_contact_is_refused_until_the_user_vouches_for_it(lab, hosts):
    hosts.pool(lab, 1)
    lab.launch("c", "ssh/lab")
    new_key = hosts.root(1, f"{NEW_HOST_KEY}; cat ssh_host_ed25519_key.pub")
    hosts.power_off(1)
    hosts.boot(1)
    until(lambda: "host key changed" in lab.cluster("c").reason)
    assert lab.cluster("c").status is ClusterStatus.UNREACHABLE
    assert "Host key verification failed" in lab.run("ssh", "c", "--", "true", expect=255).stderr
    user_ssh_file(lab, "known_hosts", f"{address(1)} {new_key}")
    lab.client.clusters(refresh=True)
    until(lambda: lab.cluster("c").status is ClusterStatus.UP)
    lab.run("ssh", "c", "--", "true")


def test_first_keys_outlast_down_until_the_user_forgets_them(lab, hosts):
    hosts.boot(1)
    hosts.pool(lab, 2)
    user_ssh_file(
        lab, "config", f"Host {address(2)}\nProxyJump ubuntu@{address(1)}\nHost *\nIdentityFile {hosts.key}\n"
    )
    lab.launch("c", "ssh/lab")
    lab.finish(lab.client.down("c"))
    for number, subject in ((2, ""), (1, "jump host ")):
        lab.client.stop_engine()
        hosts.root(number, NEW_HOST_KEY)
        hosts.power_off(number)
        hosts.boot(number)
        with pytest.raises(NothingFits, match=f"{subject}ubuntu@{address(number)}: host key changed") as refusal:
            lab.launch("c", "ssh/lab", secrets={"TOKEN": "not-for-strangers"})
        assert "host key changed" in lab.run("check", "ssh").stdout
        subprocess.run(str(refusal.value).split("`")[1], shell=True, check=True, capture_output=True)
        assert "1/1 nodes ready" in lab.run("check", "ssh").stdout
    assert not (lab.user_home / ".ssh/known_hosts").exists()


def test_a_key_file_that_cannot_be_used_is_named_with_the_cause(lab, hosts):
    hosts.boot(1)
    user_ssh_file(lab, "notes", "not a key")
    locked = lab.user_home / ".ssh/locked"
    user_ssh_file(lab, "locked", hosts.key.read_text())
    subprocess.run(["ssh-keygen", "-qp", "-N", "passphrase", "-f", locked], check=True, capture_output=True)
    causes = {
        "absent": "does not exist",
        "id_rsa": "does not exist",
        "notes": "is not a private key",
        "locked": "needs a passphrase, a PIN or a touch",
    }
    for name, cause in causes.items():
        hosts.pool(lab, 1, boot=False, identity_file=f"~/.ssh/{name}")
        with pytest.raises(NothingFits, match=rf"the key file .*/\.ssh/{name} {cause}\."):
            lab.launch("c", "ssh/lab")


def test_a_host_without_python_says_so(lab, hosts):
    hosts.pool(lab, 1)
    hosts.root(1, "rm /usr/bin/python3*")
    with pytest.raises(NothingFits, match=r"has no Python 3\.8 or newer"):
        lab.launch("c", "ssh/lab")
