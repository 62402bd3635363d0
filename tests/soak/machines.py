"""Records every machine that the simulated clouds have made, and what was on its disk when it ended."""

import math
import threading
import time

from tests.fakes.machines import Rack, Vm
from tests.soak import secret_scan
from tests.soak.workload import HOST_MARKS, OWN_DISK, marks_in


class RecordedVm(Vm):
    def __init__(self, rack, name, user, public_key):
        self.born, self.ended = time.time(), math.inf
        self.order = name.rpartition("-")[0]
        self.cluster = name.partition("-first-last-")[0]
        self.was_used = False
        self.secrets = []  # Files that should not have had one.
        self._marks = []
        self._reading = threading.Lock()
        super().__init__(rack, name, user, public_key)
        if self.cluster.startswith(OWN_DISK):
            self.root(f"""
                cp -a ~{user} /tmp/home
                mount -t tmpfs -o size=1t,uid=$(id -u {user}),mode=750 tmpfs ~{user}
                cp -a /tmp/home/. ~{user}""")

    def __repr__(self):
        return f"{self.name} ({self.born:.1f} to {self.ended:.1f})"

    def marks(self):
        with self._reading, self._lock:
            return self._marks if self.ended < math.inf else marks_in(self._hosts.disk(self.number) / HOST_MARKS)

    def destroy(self):
        with self._reading:
            if self.ended == math.inf:
                self.power_off()
                disk = self._hosts.disk(self.number)
                self._marks = marks_in(disk / HOST_MARKS)
                self.was_used = any(any(disk.glob(f"{home}/.skytui-node")) for home in ("root", "home/*"))
                self.secrets = secret_scan.strays(disk, begun={mark.job for mark in self._marks})
                self.ended = time.time()
        super().destroy()


class RecordingRack(Rack):
    def __init__(self, hosts):
        super().__init__(hosts)
        self.created = []
        self.ordered = []  # The machines' names, from before they boot.

    def create(self, name, user, public_key, gpus=()):
        self.ordered.append(name)
        vm = RecordedVm(self, name, user, public_key)
        if gpus:
            vm.show_gpus(gpus)
        self.created.append(vm)
        return vm

    def alive(self):
        return [vm for vm in self.created if vm.ended == math.inf]
