"""The calls with which a client on another machine reaches nodes."""

from collections.abc import AsyncIterator

import asyncssh

from core.engine.context import Calls
from core.engine.rpc.server import Tunnel
from core.remote import forwarding, ssh_proxy_server
from core.remote.generated_config import shared_socket
from core.remote.ssh_logins.master import Master
from core.remote.ssh_logins.openssh import start_master
from skytui.model.cluster import Cluster
from skytui.model.errors import NodeError
from skytui.model.feed import Forward
from skytui.model.requests import Caller


class NodeCalls(Calls):
    def find_node(self, caller: Caller, cluster: str, rank: int) -> tuple[Cluster, int]:
        return self._engine.clusters.find_node(cluster, rank)

    async def hold_forward(
        self, caller: Caller, cluster: str, remote_port: int, local_port: int
    ) -> AsyncIterator[Forward]:
        """The client listens for as long as this lasts."""
        found, _ = self.find_node(caller, cluster, 0)
        yield Forward(cluster=found.name, local_port=local_port, remote_port=remote_port)
        await self._engine.clusters.raise_once_not_up(found.id)

    async def open_port(self, caller: Caller, cluster: str, port: int) -> Tunnel:
        found, rank = self.find_node(caller, cluster, 0)
        link = await self._engine.context(caller).link(self._engine.clusters.placements[found.id].machines[rank].ssh)
        try:
            far = await link.connection.open_port("localhost", port)
        except (OSError, asyncssh.Error) as error:
            raise NodeError(f"Nothing answers on port {port} of {found.name}.") from error
        return Tunnel(lambda *near: forwarding.join(near, far))

    async def open_shell(self, caller: Caller, cluster: str, rank: int) -> Tunnel:
        """Open a connection that cannot hold up the agent's. A login that needs the user's answer is shared instead."""
        found, rank = self.find_node(caller, cluster, rank)
        machine, context = self._engine.clusters.placements[found.id].machines[rank], self._engine.context(caller)
        home, caller, timeout = self._engine.home, context.caller, context.settings.provision.ssh_timeout
        path = shared_socket(home, machine.ssh)
        shared = await Master.attach(path, machine.ssh, caller, is_shared=True)
        if not home.ssh_config.exists():
            self._engine.clusters.write_ssh_config()
        arguments = ["-F", str(home.ssh_config), machine.id]
        node = shared or await start_master(home, machine.ssh, caller, timeout, arguments)
        contained = machine.id if shared and found.container else None
        return Tunnel(lambda *near: ssh_proxy_server.serve(near, node, contained))
