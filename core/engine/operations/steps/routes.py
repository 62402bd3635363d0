"""Finds out whether a cluster's nodes reach each other, and at which addresses.

The head tries every worker, and each worker tries the head and the next worker, so the work grows with n and not n².
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from core.agent.base.peers import is_rejection
from core.agent.methods import Methods
from core.agent.protocol import Peer
from core.engine.operations.run import Run
from core.engine.operations.steps.node_faults import Fault
from core.remote.concurrency import each

_TORCH_PORT = 29500
_MOST_ADDRESSES = 8


class Probe(NamedTuple):
    source: int
    target: int
    address: str
    port: int
    how: str  # As core.agent.metrics.health reads it.


Results = dict[Probe, str]  # Each has its error, which is empty if it got through.


def first_probes(run: Run, peers: Sequence[Peer]) -> list[Probe]:
    traits, workers = run.provider.traits, range(1, len(peers))
    if traits.one_machine or not workers:
        return []

    def probe(source: int, target: int, how: str = "connect") -> Probe:
        return Probe(source, target, peers[target]["address"], peers[target]["port"], how)

    return [
        *(probe(0, rank, "connect" if traits.home_is_ours else "login") for rank in workers),
        *(probe(rank, 0) for rank in workers),
        *(probe(rank, rank + 1) for rank in workers[:-1]),
        probe(1, 0, "route")._replace(port=_TORCH_PORT),
    ]


async def examine(
    run: Run, peers: Sequence[Peer], probes: Sequence[Probe], with_gpus: dict[int, bool]
) -> tuple[dict[int, Any], Results]:
    """Ask each rank of `with_gpus` once. Return their reports, and what became of the probes."""
    by_source: dict[int, list[Probe]] = {rank: [] for rank in with_gpus}
    for probe in probes:
        by_source[probe.source].append(probe)

    async def ask(rank: int) -> Any:
        sent = [peers[each.target] | each._asdict() for each in by_source[rank]]
        return await run.ask(rank, Methods.check_health, with_gpus=with_gpus[rank], probes=sent)

    reports = dict(zip(by_source, await each(map(ask, by_source)), strict=True))
    pairs = (zip(by_source[rank], report["probe_errors"], strict=True) for rank, report in reports.items())
    return reports, {probe: error for found in pairs for probe, error in found}


async def other_addresses(run: Run, peers: Sequence[Peer], results: Results) -> dict[int, str]:
    """Return, by rank, an address that works for each node whose first one did not and was only our guess."""
    machines = run.placement.machines
    lost = {probe.target for probe, error in results.items() if _is_lost(probe, error)}
    if not (lost := {rank for rank in lost if not machines[rank].internal_address}):
        return {}
    run.progress("trying the nodes' other addresses")
    owned = await each(run.ask(rank, Methods.own_addresses) for rank in range(len(peers)))
    holders = Counter(address for addresses in owned for address in addresses)  # Docker's is the same on every host.
    others = {
        rank: [each for each in owned[rank] if holders[each] == 1 and each != peers[rank]["address"]][:_MOST_ADDRESSES]
        for rank in lost
    }
    probes = [  # Only a login proves that an address leads to this very machine.
        probe._replace(address=address, how="login")
        for probe in results
        if probe.how != "route"
        for address in others.get(probe.target, ())
    ]
    _, tried = await examine(run, peers, probes, {probe.source: False for probe in probes})
    failed = {probe.address for probe, error in tried.items() if _is_lost(probe, error)}
    return {rank: good[0] for rank in lost if (good := [each for each in others[rank] if each not in failed])}


def _is_lost(probe: Probe, error: str) -> bool:
    return bool(error) and probe.how != "route" and not is_rejection(error)


def faults(run: Run, results: Results) -> list[tuple[int, Fault]]:
    """Return the first fault, with the rank that it is about, since the others mostly have the same cause."""
    rented, machines = run.provider.traits.rented, run.placement.machines
    for probe, error in sorted(results.items(), key=lambda result: result[0].how == "route"):
        if not error:
            continue
        if is_rejection(error):
            fix = (
                "Its SSH server may want a second factor, or take only certificates. In a cluster of several nodes, "
                "a key in ~/.ssh/authorized_keys must be enough between hosts: ask an administrator, or use one node."
            )
            return [(probe.target, Fault(f"rejects the key with which the head reaches it ({error})", fix))]
        source = f"node {probe.source}" if rented else machines[probe.source].label
        text = f"cannot be reached from {source} at {probe.address}, port {probe.port} ({error})"
        if probe.how == "route":
            fix = "torchrun and NCCL hang unless the firewall lets the nodes reach each other on every port."
            return [(probe.target, Fault(text, fix, fatal=False))]
        fix = (
            "Let the nodes reach each other in the firewall or network policy."
            if rented
            else "Give it an `internal_ip` that its peers can reach, in ssh_node_pools.yaml."
        )
        return [(probe.target, Fault(text, fix, transient=True))]
    return []
