"""Logins that need more than a key file: a second factor, certificates, and options that only OpenSSH knows."""

import json
import os
import subprocess
from functools import partial

import pytest

from core.remote.aliases import resolve_pool_host
from core.remote.ssh_logins.errors import LoginNeeded
from core.remote.ssh_logins.logins import Logins
from skytui.client.calls import Client
from skytui.model.errors import NothingFits
from skytui.model.resources import Resources
from skytui.model.settings import PoolHost
from skytui.model.states import ClusterStatus
from tests.core.provision.ssh_pool.test_reaching import user_ssh_file
from tests.support.app_terminal import ESCAPE, Terminal
from tests.support.containers import build_image, docker_hosts
from tests.support.hosts import address
from tests.support.logins import CODE, configure_sshd, questions_asked, require_second_factor, ssh_agent, sshd_log
from tests.support.remote import run_as_if_remote
from tests.support.security_key import security_key_agent
from tests.support.waiting import until


def in_terminal(lab, *arguments):
    return Terminal(lab.command(*arguments), lab.env, lab.project)


def answer(terminal, host, text=CODE):
    terminal.sees(f"{address(host)}) Password:")
    terminal.send(f"{text}\r")


def test_a_second_factor_is_asked_once_for_each_hop_and_never_by_background_work(lab, hosts):
    hosts.boot(1, 2)
    for number in (1, 2):
        require_second_factor(hosts, number)
    hosts.root(2, "ip route add blackhole 10.77.0.254")
    aliases = f"Host gpu\nHostName {address(2)}\nProxyJump gate\nHost gate\nHostName {address(1)}\n"
    user_ssh_file(lab, "config", f"{aliases}Host *\nUser ubuntu\nIdentityFile {hosts.key}\n")
    lab.home.node_pools.write_text(json.dumps({"lab": {"hosts": ["gpu"]}}))
    with pytest.raises(NothingFits, match=r"jump host .* wants a second factor.*`skytui login gpu`"):
        lab.launch("c", "ssh/lab")

    with in_terminal(lab, "launch", "-y", "-c", "c", "--infra", "ssh/lab", "hostname") as terminal:
        answer(terminal, 1)
        answer(terminal, 2)
        assert terminal.exit_code() == 0
    assert b"host-2" in terminal.output
    assert CODE.encode() not in terminal.output
    lab.kill_engine()
    assert lab.run("exec", "c", "hostname").stdout == "host-2\n"
    assert lab.run("ssh", "c", "--", "hostname").stdout == "host-2\n"
    with lab.client.forward("c", 22) as forwards:
        items = iter(forwards)
        greeting = ["bash", "-c", f"head -c 7 </dev/tcp/127.0.0.1/{next(items).local_port}"]
        assert subprocess.run([*hosts.prefix, *greeting], capture_output=True).stdout == b"SSH-2.0"
    assert [questions_asked(hosts, number) for number in (1, 2)] == [1, 1]

    hosts.power_off(2)
    hosts.boot(2)
    until(lambda: "`skytui login gpu`" in lab.cluster("c").reason)
    assert "gpu needs a login. Run `skytui login`" in lab.run("status").stderr
    assert [questions_asked(hosts, number) for number in (1, 2)] == [1, 1]
    assert "Run this in a terminal" in lab.run("login", expect=1).stderr

    with in_terminal(lab) as app:
        app.sees("gpu needs a login. Press L")
        app.send("L")
        app.sees("Log in to gpu")
        app.send(ESCAPE)
        app.sees("was cancelled")
        app.send("L")
        answer(app, 2)
        app.sees("● UP", "Logged in to gpu")
    assert CODE.encode() not in app.output
    assert [questions_asked(hosts, number) for number in (1, 2)] == [1, 4]
    assert "Failed keyboard" not in sshd_log(hosts, 2)
    assert not [path for path in lab.home.root.rglob("*") if path.is_file() and CODE.encode() in path.read_bytes()]


def test_the_users_own_shared_connection_is_used_and_its_silence_is_noticed(lab, hosts, tmp_path_factory):
    hosts.pool(lab, 1, 2)
    lab.configure(provision={"ssh_timeout": 2})
    require_second_factor(hosts, 1)
    folder = tmp_path_factory.mktemp("m")
    shared = f"ControlPath {folder}/%h\nUser ubuntu\nIdentityFile {hosts.key}\nUserKnownHostsFile {hosts.known_hosts}\n"
    config = user_ssh_file(lab, "config", shared)
    askpass = lab.write("askpass", f"#!/bin/sh\necho '{CODE}'\n")
    askpass.chmod(0o700)
    variables = os.environ | {"SSH_ASKPASS": str(askpass), "SSH_ASKPASS_REQUIRE": "force"}
    with subprocess.Popen([*hosts.prefix, "ssh", "-F", config, "-MN", address(1)], env=variables) as theirs:
        try:
            until((folder / address(1)).exists)
            lab.launch("c", "ssh/lab", num_nodes=2, run="hostname")
            assert lab.output("c", rank=1) == b"host-2\n"
            assert lab.run("ssh", "c", "--", "hostname").stdout == "host-1\n"
            hosts.cut(1)
            until(lambda: lab.cluster("c").status is ClusterStatus.UNREACHABLE)
            hosts.heal(1)
            until(lambda: lab.cluster("c").status is ClusterStatus.UP)
            lab.finish(lab.client.down("c"))
            assert (theirs.poll(), questions_asked(hosts, 1)) == (None, 1)
        finally:
            theirs.kill()


async def test_a_host_that_has_denied_a_login_is_not_tried_again_until_the_user_asks(lab, hosts):
    hosts.boot(1)
    require_second_factor(hosts, 1)
    inner = f"ssh -F /dev/null -i {hosts.key} -oUserKnownHostsFile={hosts.known_hosts} -W %h:%p ubuntu@{address(1)}"
    user_ssh_file(lab, "config", f"Host behind\nHostName 127.0.0.1\nProxyCommand {inner}\n")
    logins = Logins(lab.home)

    async def connections_after_three_tries(name):
        host = await resolve_pool_host(PoolHost(address=name, user="ubuntu", identity_file=str(hosts.key)), lab.caller)
        for _ in range(3):
            with hosts.entered(), pytest.raises(LoginNeeded):
                await logins.connect(host, lab.caller, 30)
        return sshd_log(hosts, 1).count("Partial publickey")

    assert await connections_after_three_tries(address(1)) == 1
    logins.allow_retries()
    assert await connections_after_three_tries(address(1)) == 2
    assert await connections_after_three_tries("behind") == 3
    assert "Failed keyboard" not in sshd_log(hosts, 1)


def test_a_remote_client_answers_for_the_engine_and_shares_the_login_for_its_shell(lab, hosts):
    hosts.pool(lab, 1)
    require_second_factor(hosts, 1)
    lab.client.start_engine()
    client = Client(lab.home, lab.caller, "itself")
    link = lab.home.socket().with_suffix(f".{client.remote.link.key}.link")
    link.symlink_to(lab.home.remote_socket())
    try:
        client.logins.ask = lambda prompt: CODE
        assert client.logins.log_in(["lab"]) == [address(1)]
        lab.launch("c", "ssh/lab")
        assert lab.run("--remote", "itself", "ssh", "c", "--", "hostname").stdout == "host-1\n"
    finally:
        link.unlink()
    assert questions_asked(hosts, 1) == 1


def test_a_shell_in_a_container_shares_the_login_of_its_host(lab, hosts):
    docker_hosts(hosts, 1)
    hosts.pool(lab, 1)
    build_image(hosts, 1, "small")
    require_second_factor(hosts, 1)
    client = lab.client
    client.logins.ask = lambda prompt: CODE
    client.logins.log_in(["lab"])
    lab.launch("c", "ssh/lab", Resources(image_id="docker:small"))
    command = ("ssh", "c", "--", 'echo "it\'s" $(tool)')
    assert [run(*command).stdout for run in (lab.run, partial(run_as_if_remote, lab))] == [
        "it's tool of the image\n"
    ] * 2
    with in_terminal(lab, "ssh", "c", "-t") as shell:
        shell.sees("#")
        shell.send("tool; exit 5\r")
        assert (shell.exit_code(), b"tool of the image" in shell.output) == (5, True)
    assert questions_asked(hosts, 1) == 1


def ssh_processes(lab):
    return subprocess.run(["pgrep", "-f", f"^ssh .*{lab.home.socket().stem}"], capture_output=True).stdout


def is_ready(lab, config, **variables):
    lab.client.stop_engine()
    user_ssh_file(lab, "config", config)
    said = lab.run("check", "ssh", env=variables).stdout
    return "1/1 nodes ready" in said or said


def test_a_certificate_goes_with_a_key_that_only_the_agent_can_use(lab, hosts, tmp_path_factory):
    hosts.pool(lab, 1, identity_file="~/.ssh/key")
    key = user_ssh_file(lab, "config", "").with_name("key")
    subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", key], check=True)
    configure_sshd(hosts, 1, "AuthorizedKeysFile none\nTrustedUserCAKeys /home/ubuntu/.ssh/authorized_keys")
    with ssh_agent(tmp_path_factory.mktemp("a") / "s", key) as variables:
        subprocess.run(["ssh-keygen", "-qp", "-N", "passphrase", "-f", key], check=True, capture_output=True)
        subprocess.run(["ssh-keygen", "-qs", hosts.key, "-I", "me", "-n", "ubuntu", f"{key}.pub"], check=True)
        assert is_ready(lab, "", **variables) is True


def test_a_security_key_signs_through_the_agent_although_its_file_is_there(lab, hosts, tmp_path_factory):
    hosts.pool(lab, 1, identity_file=None)
    key = user_ssh_file(lab, "config", "").with_name("id_ed25519_sk")
    with security_key_agent(tmp_path_factory.mktemp("a") / "s", key) as variables:
        hosts.path(1, "/home/ubuntu/.ssh/authorized_keys").write_text(key.with_suffix(".pub").read_text())
        assert is_ready(lab, "", **variables) is True
        lab.run("launch", "-y", "-c", "c", "--infra", "ssh/lab", env=variables)
        shell = lab.run("ssh", "c", "--", "hostname", env=variables)
    assert (shell.stdout, shell.stderr) == ("host-1\n", "")  # ssh complains of each named key file that is missing.


def test_a_host_certificate_that_does_not_fit_leaves_the_plain_key(lab, hosts):
    hosts.pool(lab, 1)
    user_ssh_file(lab, "known_hosts", f"@cert-authority * {hosts.key.with_suffix('.pub').read_text()}")
    assert is_ready(lab, "StrictHostKeyChecking accept-new\n") is True


def test_tokens_variables_and_commands_in_the_config_mean_what_they_do_to_openssh(lab, hosts):
    hosts.pool(lab, 1, identity_file=None)
    user_ssh_file(lab, f"key-{os.getuid()}", hosts.key.read_text())
    config = "IdentityFile ${HOME}/.ssh/key-%i\nStrictHostKeyChecking yes\n"
    config += f"KnownHostsCommand /bin/cat {hosts.known_hosts}\n"
    assert is_ready(lab, config) is True
    lab.launch("c", "ssh/lab")
    assert lab.run("ssh", "c", "--", "hostname").stdout == "host-1\n"
    assert ssh_processes(lab)
    lab.kill_engine()
    until(lambda: not ssh_processes(lab))
    assert "revoked" in is_ready(lab, f"{config}RevokedHostKeys {hosts.key.with_name('host_key.pub')}\n")
