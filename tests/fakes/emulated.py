"""Machines of the simulated AWS that are whole computers: QEMU boots a kernel, systemd and cloud-init."""

import base64
import json
import os
import subprocess
from pathlib import Path

from tests.fakes.machines import Rack
from tests.support.hosts import address
from tests.support.waiting import until

BOOT_LIMIT = 900  # The processor is emulated, so that no /dev/kvm is needed.
_SIDE_DOOR = 9
_STATUS = "\nexit status: "


def build_image():
    script = Path(__file__).parents[1] / "testbed" / "vm-image.sh"
    environment = os.environ | {"PATH": os.environ["PATH"] + ":/usr/sbin:/sbin"}
    return Path(subprocess.check_output([script], env=environment, text=True).strip())


class EmulatedVm:
    """It is given nothing but the user data, as a rented machine is."""

    def __init__(self, rack, name, user_data):
        self.name, self.number, self.user_data = name, rack.next_number(), user_data
        self.address = address(self.number)
        self._image, self._prefix = rack.image, rack.hosts.prefix
        self._folder = rack.folder / f"vm{self.number}"
        self._folder.mkdir()
        seed = {
            "user-data": user_data,
            "meta-data": json.dumps({"instance-id": name, "local-hostname": f"host-{self.number}"}),
            "network-config": json.dumps({"version": 2, "ethernets": {"eth0": {"addresses": [f"{self.address}/24"]}}}),
        }
        for file, text in seed.items():
            (self._folder / file).write_text(text)
        self._run("genisoimage", "-quiet", "-rock", "-volid", "cidata", "-output", "seed", *seed)
        self._run("qemu-img", "create", "-q", "-f", "qcow2", "-F", "raw", "-b", self._image / "disk", "disk")
        self._run("ip", "tuntap", "add", self._folder.name, "mode", "tap")
        self._run("ip", "link", "set", self._folder.name, "up", "master", "br0")
        self.power_on()

    @property
    def is_on(self):
        return self._qemu.poll() is None

    @property
    def console(self):
        return (self._folder / "console").read_text(errors="replace")

    def root(self, script, check=True):
        """Wait until the machine has booted far enough, and run a script as root."""
        wrapped = f"echo {base64.b64encode(script.encode()).decode()} | base64 -d | bash -e 2>&1"
        request = f"{wrapped}; printf '{_STATUS}%s' $?; exit\n"

        def answer():
            assert self.is_on, f"the machine is off:\n{self.console[-3000:]}"
            talk = ["bash", "-ec", f"exec 3<>/dev/tcp/{self.address}/{_SIDE_DOOR}; cat >&3; cat <&3"]
            done = subprocess.run([*self._prefix, *talk], input=request, capture_output=True, text=True)
            return _STATUS in done.stdout and done.stdout

        output, _, status = until(answer, BOOT_LIMIT).rpartition(_STATUS)
        assert not (check and int(status)), f"{script}\n{output}"
        return output

    def power_on(self, *, new_address=False):
        """It keeps its address, since cloud-init reads the seed's only once."""
        options = [
            *("-nodefaults", "-display", "none", "-accel", "tcg", "-m", "1024", "-serial", "file:console"),
            *("-kernel", self._image / "kernel", "-initrd", self._image / "initrd"),
            *("-append", "root=/dev/vda rw console=ttyS0 net.ifnames=0"),
            *("-drive", "file=disk,if=virtio", "-drive", "file=seed,if=virtio,format=raw,readonly=on"),
            *("-netdev", f"tap,id=net,ifname={self._folder.name},script=no,downscript=no"),
            *("-device", f"virtio-net-pci,netdev=net,mac=02:00:00:00:00:{self.number:02x}"),
        ]
        command = [*self._prefix, "qemu-system-x86_64", *options]
        self._qemu = subprocess.Popen(command, cwd=self._folder, stdin=subprocess.DEVNULL)

    def power_off(self):
        self._qemu.kill()
        self._qemu.wait()

    def destroy(self):
        self.power_off()
        if (self._folder / "disk").exists():
            (self._folder / "disk").unlink()
            self._run("ip", "link", "delete", self._folder.name)

    def _run(self, *command):
        subprocess.run([*self._prefix, *command], cwd=self._folder, check=True)


class EmulatingRack(Rack):
    def __init__(self, aws, image):
        super().__init__(aws.rack.hosts)
        self.image, self.folder, self._aws = image, aws.box.root, aws

    def create(self, name, *_):
        user_data = base64.b64decode(self._aws.sent("RunInstances")[-1]["UserData"]).decode()
        vm = EmulatedVm(self, name, user_data)
        self._aws.exits.callback(vm.destroy)
        return vm
