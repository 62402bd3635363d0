"""One of moto's instances, with states that take time and a test-bed host behind it."""

import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

from tests.fakes.aws.images import PRICE_LIST
from tests.support.nvidia_smi import cards

# Private and Elastic addresses outlast a restart, so hosts have them besides their own, in a second subnet.
LASTING = "10.78.0"
_CODES = {"pending": 0, "running": 16, "shutting-down": 32, "terminated": 48, "stopping": 64, "stopped": 80}
BY_USER, FROM_INSIDE = "Client.UserInitiatedShutdown", "Client.InstanceInitiatedShutdown"


class Server:
    def __init__(self, bed, instance, user, key, *, public, user_data):
        self.bed, self.instance, self.public = bed, instance, public
        self.vm = None  # Always, in a bed without hosts.
        self.elastic = None
        self.user_data = user_data
        self.fails_with = None  # The reason for which it never gets to run.
        self._executor = ThreadPoolExecutor(1)
        self._interface = instance.nics[0]
        self._interface.private_ip_address = bed.lasting_address()
        order = {tag["key"]: tag["value"] for tag in instance.get_tags()}.get("Name")
        name = f"{order}-{instance.ami_launch_index}"
        row = next((row for row in PRICE_LIST.splitlines() if row.startswith(f"{instance.instance_type},")), ",,")
        gpus = cards(*row.split(",")[1:3])
        self._begin("pending", lambda: self._boot(lambda: setattr(self, "vm", bed.rack.create(name, user, key, gpus))))

    @property
    def state(self):
        return self.instance.state

    def start(self):
        self.instance.start()
        self._begin("pending", lambda: self._boot(lambda: self.vm.power_on(new_address=True)))

    def stop(self, reason=BY_USER):
        self._begin("stopping", lambda: self.vm and self.vm.power_off(), reason)

    def terminate(self, reason=BY_USER):
        self._begin("shutting-down", lambda: self.vm and self.vm.destroy(), reason)

    def associate(self, address):
        self.elastic = address
        self._add_address(address)

    def settle(self):
        self._transition.result()

    def finish(self):
        """Complete the change of state that has begun."""
        self.settle()
        self._due = 0
        self.tick()

    def close(self):
        self._executor.shutdown()

    def tick(self):
        if self.state == "running" and self.vm and not self.vm.is_on:
            ends = self.instance.lifecycle == "spot" or self.instance.instance_initiated_shutdown_behavior != "stop"
            (self.terminate if ends else self.stop)(FROM_INSIDE)
        if not self._transition.done() or time.time() < self._due:
            return
        self.settle()
        if self.state == "pending" and self.fails_with:
            self.terminate(self.fails_with)
        elif self.state == "pending":
            self._become("running")
            if self.public:
                self._interface.public_ip = self.vm.address if self.vm else self.bed.lasting_address()
        elif self.state == "stopping":
            self._become("stopped")
            self._interface.public_ip = self.elastic
        elif self.state == "shutting-down":
            self._end()

    def _begin(self, state, work, reason=""):
        self._become(state)
        self._reason = reason
        self._explain()
        self._transition, self._due = self._executor.submit(work), time.time() + self.bed.lag

    def _become(self, state):
        self.instance._state.name, self.instance._state.code = state, _CODES[state]

    def _explain(self):
        self.instance.state_reason.code = self._reason
        self.instance.state_reason.message = self._reason and f"{self._reason}: as the simulator was told"
        when = "" if self._reason == FROM_INSIDE else time.strftime(" (%Y-%m-%d %H:%M:%S GMT)", time.gmtime())
        self.instance._reason = self._reason and f"User initiated{when}"

    def _end(self):
        backend = self.instance.ec2_backend
        for address in backend.addresses:
            if address.eni is self._interface:
                backend.disassociate_address(address=address.public_ip)
        self.instance.terminate()
        self._interface.public_ip = None
        self._explain()

    def _boot(self, power_on):
        if self.bed.rack:
            power_on()
            for address in filter(None, (self._interface.private_ip_address, self.elastic)):
                self._add_address(address)
            self.bed.disks.plug_in(self)
            if self.vm.user_data != self.user_data:
                self.vm.run_user_data(self.user_data)

    def _add_address(self, address):
        if self.vm:
            self.vm.root(f"ip address replace {address}/24 dev eth0")
            commands = f"route replace {LASTING}.0/24 dev br0\nneighbour flush to {address}\n"
            subprocess.run([*self.bed.rack.hosts.prefix, "ip", "-batch", "-"], input=commands, text=True, check=True)
