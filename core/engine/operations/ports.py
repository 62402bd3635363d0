"""Opens the ports that a later launch adds to a cluster, and works out where each is reached."""

from collections.abc import Sequence

from core.engine.operations.run import Run
from core.provision.capabilities import Ported
from core.provision.contract import Provider


async def open_ports(run: Run, wanted: Sequence[str]) -> None:
    order, cluster, provider = run.placement.order, run.cluster, run.provider
    assert order
    ports = tuple(dict.fromkeys((*cluster.ports, *wanted)))
    if ports == cluster.ports:
        return

    async def ask(provider: Provider) -> None:
        assert isinstance(provider, Ported)
        run.record(await provider.open_ports(order, run.placement.machines, ports))

    if isinstance(provider, Ported):
        await run.at_provider(ask)
    elif "ports" in provider.traits.honours:
        run.note(f"warning: {order.offer.cloud} opens ports only at creation. `ssh -L`, or the app's p, forwards one.")
        return
    run.bench.clusters.update(run.cluster_id, ports=ports)
