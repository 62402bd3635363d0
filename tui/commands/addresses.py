"""`status --ip`, `--endpoints` and `--endpoint`."""

from skytui.model.cluster import Cluster
from skytui.model.errors import WrongState
from skytui.model.states import ClusterStatus
from tui.commands import console


def print_address(cluster: Cluster, ip: bool, port: int | None, as_json: bool) -> None:
    if cluster.status is not ClusterStatus.UP or not cluster.nodes:
        raise WrongState(f"{cluster.name} is {cluster.status}, so it has no address.", fix="Start it first.")
    address, endpoints = cluster.nodes[0].address, _each_port(cluster)
    if not ip and not (str(port) in endpoints if port else endpoints):
        if any(port in _numbers(ports) or not port for ports in cluster.ports):
            raise WrongState(f"{cluster.name} has no endpoint yet.", fix="Try again with --refresh.")
        raise WrongState(
            f"{cluster.name} has not opened {f'port {port}' if port else 'any port'}.",
            fix="Launch on it again with --ports, or with 'ports' in the task.",
        )
    single = address if ip else endpoints.get(str(port))
    if as_json:
        console.print_json(single or endpoints)
    else:
        print(single or "\n".join(f"{number}: {endpoint}" for number, endpoint in endpoints.items()))


def _each_port(cluster: Cluster) -> dict[str, str]:
    """A range is reached at a range."""
    endpoints: dict[str, str] = {}
    for ports, endpoint in cluster.endpoints.items():
        host, _, outside = endpoint.rpartition(":")
        if "-" in ports:
            endpoints |= {str(a): f"{host}:{b}" for a, b in zip(_numbers(ports), _numbers(outside), strict=False)}
        else:
            endpoints[ports] = endpoint
    return endpoints


def _numbers(ports: str) -> range:
    first, _, last = ports.partition("-")
    return range(int(first), int(last or first) + 1)
