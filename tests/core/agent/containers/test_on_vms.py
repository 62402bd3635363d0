"""Containers on a rented machine, where skytui acts as root."""

import pytest

from skytui.model.errors import NodeError
from skytui.model.resources import Resources
from tests.support.containers import PASSWORD, SERVER, USER, publish

# As on a stock image: no docker command and no group, and a package manager that knows Docker from the second try on.
STOCK = """
gpasswd -d ubuntu docker; cd /usr/bin; mv docker packaged
printf '#!/bin/sh\\n' >systemctl
cat >apt-get <<'END'
#!/bin/sh
[ "$1" != update ] || exit 0
! mkdir /run/tried 2>/dev/null || { echo 'E: Unable to locate package' >&2; exit 100; }
echo "$@" | grep -q docker.io && mv /usr/bin/packaged /usr/bin/docker
END
chmod +x systemctl apt-get
"""


def test_docker_is_installed_and_used_through_sudo_and_the_container_outlasts_a_power_off(sky):
    box, hosts = sky.box, sky.hosts
    publish(hosts, "small")
    aws = sky.open("aws")
    create = aws.rack.create

    def create_stock(*arguments):
        vm = create(*arguments)
        hosts.start_docker(vm.number)
        vm.root(STOCK)
        return vm

    aws.rack.create = create_stock
    login = {"SKYPILOT_DOCKER_SERVER": SERVER, "SKYPILOT_DOCKER_USERNAME": USER, "SKYPILOT_DOCKER_PASSWORD": PASSWORD}
    task = {"secrets": login, "setup": "echo kept >/installed", "run": "echo ${#SKYPILOT_DOCKER_PASSWORD}; sleep 601"}
    image = Resources(image_id=f"docker:{SERVER}/small")
    with pytest.raises(NodeError, match=r"Cannot install docker\.io: E: Unable to locate package"):
        box.launch("c", "aws", image, **task)
    box.launch("c", "aws", image, **task)
    box.wait_for_output("c", str(len(PASSWORD)))
    box.run("cancel", "-y", "c", "1")
    (vm,) = aws.machines().values()
    assert not vm.root("pgrep -x sleep", check=False)
    box.run("stop", "-y", "c")
    box.run("start", "-y", "c")
    assert box.run("exec", "c", "cat /installed").stdout == "kept\n"
    assert box.run("ssh", "c", "--", "cat /installed").stdout == "kept\n"


def test_mounts_reach_into_roots_folders(sky):
    box, aws = sky.box, sky.open("aws")
    rows, old = box.write("data/rows", "1"), box.write("data/old", "2")
    mounts = {"/data": str(rows.parent), "/etc/cron.d": str(rows.parent), "/etc/issue": str(rows), "/tmp/a": str(rows)}
    box.launch("c", "aws", file_mounts=mounts, run="echo 3 >/data/new; cat /data/* /etc/cron.d/old /etc/issue")
    assert box.output("c") == b"3\n2121"
    old.unlink()
    rows.write_text("4")
    box.launch("c", "aws", file_mounts=mounts, run="cat /data/* /etc/issue /tmp/a")
    assert box.output("c") == b"3\n444"
    (vm,) = aws.machines().values()
    assert vm.root("find /etc/cron.d /tmp -type l; ls /etc/issue.before-skytui").split() == [
        "/etc/cron.d/rows",
        "/etc/issue.before-skytui",
    ]
