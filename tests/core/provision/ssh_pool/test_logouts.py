"""Hosts that end a user's processes at logout, and Docker that is one of them. The test bed has no systemd."""

import pytest

from skytui.model.errors import NothingFits
from skytui.model.resources import Resources

BUSCTL = """printf 'b true\\nas 0\\nas 1 "root"\\n'"""
SYSTEMD_RUN = """while [ "$1" != -- ]; do export SCOPE="$SCOPE $1"; shift; done; shift; exec "$@" """
DOCKER = """[ "$1" = info ] && echo '["name=seccomp,profile=builtin","name=rootless"]' || echo 28.5.1"""
LINGER = "install -D /dev/null /var/lib/systemd/linger/ubuntu"


def fake_command(hosts, number, name, script):
    hosts.path(number, f"/usr/local/bin/{name}").write_text(f"#!/bin/sh\n{script}\n")
    hosts.path(number, f"/usr/local/bin/{name}").chmod(0o755)


def test_a_host_that_kills_at_logout_needs_lingering_and_then_runs_jobs_outside_the_login(lab, hosts):
    hosts.pool(lab, 1)
    fake_command(hosts, 1, "busctl", BUSCTL)
    fake_command(hosts, 1, "systemd-run", SYSTEMD_RUN)
    with pytest.raises(NothingFits, match="loginctl enable-linger ubuntu"):
        lab.launch("c", "ssh/lab")
    hosts.root(1, LINGER)
    lab.launch("c", "ssh/lab", run="echo $SCOPE")
    assert lab.output("c").startswith(b"--user --scope")


def test_rootless_docker_needs_lingering_and_before_29_5_takes_neither_ports_nor_several_nodes(lab, hosts):
    hosts.pool(lab, 1, 2)
    for number in (1, 2):
        fake_command(hosts, number, "docker", DOCKER)
    with pytest.raises(NothingFits, match="loginctl enable-linger ubuntu"):
        lab.launch("c", "ssh/lab", Resources(image_id="docker:small"))
    for number in (1, 2):
        hosts.root(number, LINGER)
    for ports, nodes in (((), 2), (("8000",), 1)):
        with pytest.raises(NothingFits, match=r"upgrade it to 29\.5"):
            lab.launch("c", "ssh/lab", Resources(image_id="docker:small", ports=ports), num_nodes=nodes)
