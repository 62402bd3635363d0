"""Gives each of a cluster's ports an address that works from this machine."""

from collections.abc import Mapping

from skytui import port_ranges
from skytui.client.calls import Client
from skytui.model.cluster import Cluster
from skytui.model.states import ClusterStatus

MOST_FORWARDED = 64  # Each forwarded port takes an open file, of which a process on macOS may have 256.


def endpoints(client: Client, cluster: Cluster, port: int | None = None) -> dict[str, str]:
    """Return HOST:PORT by port or range. Those that are not open to this machine are forwarded to it from now on.

    With `port`, no other is forwarded.
    """
    direct, closed = split(cluster, remote=bool(client.remote))
    wanted = [each for each in closed if port in (None, each)][:MOST_FORWARDED]
    if not wanted:
        return dict(direct)
    from skytui.client import forwarder

    local = forwarder.ensure(client, cluster, wanted)
    both = {**direct, **{str(each): f"127.0.0.1:{local[each]}" for each in wanted}}
    return dict(sorted(both.items(), key=lambda item: port_ranges.ends(item[0])))


def split(cluster: Cluster, *, remote: bool) -> tuple[Mapping[str, str], list[int]]:
    """Return the endpoints that this machine reaches directly, and the ports that it needs forwarded."""
    direct = cluster.endpoints
    if remote:  # What is open only to the engine's machine is closed to this one.
        shared = [port for opening in cluster.shared for port in opening.ports]
        direct = {ports: at for ports, at in direct.items() if not port_ranges.without([ports], shared)}
    closed = port_ranges.without(cluster.ports, direct) if cluster.status is ClusterStatus.UP else ()
    return direct, port_ranges.numbers(closed)
