"""What `gpus list` prints. Its JSON has the keys of SkyPilot's."""

import itertools
from collections.abc import Sequence

from skytui.client.calls import Client
from skytui.model.errors import BadInput, SkytuiError
from skytui.model.prices import GpuPrice
from skytui.model.resources import Accelerator
from tui.commands.base import console
from tui.commands.base.table import print_table


def print_overview(rows: Sequence[GpuPrice]) -> None:
    """`rows` are sorted by GPU."""
    table = []
    for _, group in itertools.groupby(rows, lambda row: row.gpu.casefold()):
        same = list(group)
        sizes = sorted({row.gpu_memory_gb for row in same if row.gpu_memory_gb and row.count >= 1})
        table.append(
            [
                same[0].gpu,
                ",".join(f"{size:g}" for size in sizes),
                ",".join(f"{count:g}" for count in sorted({row.count for row in same})),
                _price(min((row.price / row.count for row in same if row.price), default=None)),
                _price(min((row.spot_price / row.count for row in same if row.spot_price), default=None)),
                ",".join(sorted({row.cloud for row in same})),
            ]
        )
    print_table(["GPU", "GB", "COUNTS", "$/GPU-H", "SPOT", "CLOUDS"], table)
    console.note("The lowest list prices. `skytui gpus list NAME` shows machines; --infra k8s or ssh shows your own.")


def print_machines(rows: Sequence[GpuPrice]) -> None:
    elsewhere = any(row.spot_region for row in rows)
    table = [
        [
            f"{row.gpu}:{row.count:g}",
            row.gpu_memory_gb and f"{row.gpu_memory_gb:g}",
            f"{row.cloud}/{row.region}",
            row.instance_type,
            f"{row.cpus:g}",
            f"{row.memory_gb:.0f}",
            _price(row.price),
            _price(row.spot_price),
            *[_spot_region(row)] * elsewhere,
        ]
        for row in rows
    ]
    print_table(["GPUS", "GB", "INFRA", "TYPE", "CPUS", "RAM", "$/H", "SPOT", *["SPOT IN"] * elsewhere], table)
    console.note("These are the machines' own prices. `skytui launch --dryrun` adds their disks and addresses.")


def print_json(rows: Sequence[GpuPrice]) -> None:
    by_name: dict[str, list[dict[str, object]]] = {}
    for row in rows:
        by_name.setdefault(row.gpu, []).append(
            {
                "cloud": row.cloud,
                "region": row.region,
                "instance_type": row.instance_type,
                "accelerator_name": row.gpu,
                "accelerator_count": row.count,
                "device_memory": row.gpu_memory_gb,
                "cpu_count": row.cpus,
                "memory": row.memory_gb,
                "price": row.price,
                "spot_price": row.spot_price,
                "spot_region": _spot_region(row),
            }
        )
    console.print_json(by_name)


def show_stock(
    client: Client, cloud: str, place: str | None, wanted: Accelerator | None, count: float | None, *, as_json: bool
) -> None:
    """The GPUs of the user's own hosts."""
    if wanted and not wanted.name:
        raise BadInput(f"The GPUs of {cloud} are listed by name, not by memory.")
    everywhere = {infra.name: infra for infra in client.infra([cloud])}
    places = [infra for infra in everywhere.values() if place is None or infra.place in (None, place)]
    if not places:
        raise BadInput(f"There is no {cloud}/{place}.", fix=f"There is {', '.join(everywhere)}.")
    problems = [f"{infra.name}: {infra.reason} {infra.fix}".strip() for infra in places if infra.reason]
    if all(infra.hosts is None for infra in places):
        raise SkytuiError("\n".join(problems))
    problems += [
        f"{host.name} is not ready: {host.note}" for infra in places for host in infra.hosts or () if not host.ready
    ]
    for problem in problems:
        console.warn(problem)
    name = f"{wanted.name}-".casefold() if wanted else ""
    stock = [
        (infra, host, gpus)
        for infra in places
        for host in infra.hosts or ()
        for gpus in host.gpus
        if f"{gpus.name}-".casefold().startswith(name) and gpus.total >= (count or 0)
    ]
    if as_json:
        by_name: dict[str, list[dict[str, object]]] = {}
        for infra, host, gpus in stock:
            entry = {"cloud": cloud, "region": infra.place, "host": host.name, "accelerator_name": gpus.name}
            by_name.setdefault(gpus.name, []).append({**entry, "accelerator_count": gpus.total, "free": gpus.free})
        console.print_json(by_name)
    elif stock:
        rows = [[gpus.name, infra.name, host.name, gpus.free, gpus.total] for infra, host, gpus in stock]
        print_table(["GPU", "INFRA", "HOST", "FREE", "TOTAL"], rows)
    else:
        console.note(f"No host has {wanted or 'a GPU'}.")


def _spot_region(row: GpuPrice) -> str | None:
    return (row.spot_region or row.region) if row.spot_price else None


def _price(usd: float | None) -> str | None:
    return f"{usd:.2f}" if usd else None
