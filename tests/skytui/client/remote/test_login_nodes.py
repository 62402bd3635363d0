"""One skytui home that two machines share, as a cluster's login nodes do."""

import os
import time
from pathlib import Path

import msgspec
import pytest

from skytui.programs import INSTALL_ROOT
from tests.support.remote import install_skytui
from tests.support.shared_homes import share_a_home
from tests.support.waiting import until


def test_only_one_machine_has_the_engine_though_locks_do_not_reach_the_other(hosts, tmp_path):
    hosts.equipped = True
    for number in (1, 2):
        hosts.share(number, INSTALL_ROOT, Path(msgspec.__file__).parents[1])
    home = share_a_home(hosts, tmp_path / "nfs", 1, 2) / ".skytui"
    if not all(install_skytui(hosts, number) for number in (1, 2)):
        pytest.skip("the test bed's hosts need these packages built for their own Python")

    def skytui(number, command):
        return hosts.root(number, f"runuser -l ubuntu -c 'skytui {command}' 2>&1 || echo exit $?")

    assert "exit" not in skytui(1, "launch -y -c c --infra local")
    for command in ("status", "engine stop", "engine run"):
        said = " ".join(skytui(2, command).split())
        assert "runs on host-1" in said
        assert said.endswith("exit 1")
    assert "--remote host-1" in said
    skytui(1, "engine stop")
    assert "cluster runs on host-1" in " ".join(skytui(2, "down -y c").split())
    assert list(home.glob("nodes/*/sky_workdir"))

    engine = (home / "engine.lock").read_text().split()[1]
    hosts.root(2, f"kill -STOP {engine}")
    os.utime(home / "engine-hosts/host-2", (time.time() - 600,) * 2)
    assert "exit" not in skytui(1, "down -y c")
    hosts.root(2, f"kill -CONT {engine}")
    until(lambda: not hosts.path(2, f"/proc/{engine}").exists())
    assert "runs on host-1" in " ".join(skytui(2, "status").split())
