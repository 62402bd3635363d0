"""`status --ip`, `--endpoints` and `--endpoint`."""

from collections.abc import Mapping

from skytui import port_ranges
from skytui.client.calls import Client
from skytui.client.endpoints import endpoints
from skytui.model.cluster import Cluster
from skytui.model.errors import WrongState
from skytui.model.states import ClusterStatus
from tui.commands.base import console


def print_address(client: Client, cluster: Cluster, ip: bool, port: int | None, as_json: bool) -> None:
    if cluster.status is not ClusterStatus.UP or not cluster.nodes:
        raise WrongState(f"{cluster.name} is {cluster.status}, so it has no address.", fix="Start it first.")
    found = {} if ip else _each_port(endpoints(client, cluster, port))
    if not ip and not (str(port) in found if port else found):
        raise WrongState(
            f"{cluster.name} has not opened {f'port {port}' if port else 'any port'}.",
            fix="Launch on it again with --ports, or with 'ports' in the task.",
        )
    single = cluster.nodes[0].address if ip else found.get(str(port))
    if as_json:
        console.print_json(single or found)
    else:
        print(single or "\n".join(f"{number}: {endpoint}" for number, endpoint in found.items()))
    if not single and (rest := port_ranges.without(cluster.ports, found)):
        console.note(f"Not forwarded yet: {', '.join(rest)}. `--endpoint PORT` forwards any of them.")
    if not ip:
        warn_of_ports(cluster)


def warn_of_ports(cluster: Cluster) -> None:
    if cluster.ports_problem and cluster.status is not ClusterStatus.STOPPED:
        console.warn(f"{cluster.name}: {cluster.ports_problem}")


def _each_port(by_range: Mapping[str, str]) -> dict[str, str]:
    """A range is reached at a range."""
    found: dict[str, str] = {}
    for ports, endpoint in by_range.items():
        host, _, outside = endpoint.rpartition(":")
        pairs = zip(port_ranges.numbers([ports]), port_ranges.numbers([outside]), strict=True)
        found |= {str(inner): f"{host}:{outer}" for inner, outer in pairs}
    return found
