"""A pool's hosts as they change: whether they answer, their GPUs, and who leases them."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from typing import Any

from core.provision.base import own_hardware
from core.provision.contract import ProviderContext
from core.provision.ssh_pool import probes
from skytui.model.errors import NodeError, Unreachable
from skytui.model.infra import GpuStock, Host
from skytui.model.settings import PoolHost

_COALESCE = 0.1


async def follow(pool: Sequence[PoolHost], context: ProviderContext) -> AsyncIterator[Sequence[Host]]:
    """Each host is asked by itself, so one that is down delays no other."""
    hosts = [Host(name=host.address, ready=None) for host in pool]
    news: asyncio.Queue[tuple[int, Host] | Exception] = asyncio.Queue()

    async def keep_asking(index: int) -> None:
        while True:
            try:
                look = await probes.look_at(pool[index], context, needs_gpus=True)
                news.put_nowait((index, _answering(pool[index], look)))
            except (Unreachable, NodeError) as error:
                news.put_nowait((index, _silent(pool[index], error)))
            except Exception as error:
                news.put_nowait(error)
                return
            await asyncio.sleep(context.settings.provision.watch_interval)

    tasks = [asyncio.create_task(keep_asking(index)) for index in range(len(pool))]
    try:
        told = None
        while True:
            if told != hosts:
                told = list(hosts)
                yield told
            items = [await news.get()]
            await asyncio.sleep(_COALESCE)
            for item in items + [news.get_nowait() for _ in range(news.qsize())]:
                if isinstance(item, Exception):
                    raise item
                hosts[item[0]] = item[1]
    finally:
        for task in tasks:
            task.cancel()


def _silent(host: PoolHost, error: Unreachable | NodeError) -> Host:
    subject, _, rest = str(error).partition(": ")
    return Host(name=host.address, ready=False, note=rest if rest and subject.endswith(host.address) else str(error))


def _answering(host: PoolHost, look: probes.Look) -> Host:
    shape, leased = own_hardware.shape_of(look.hardware), look.holder is not None
    unused: dict[str, Any] = look.hardware | {"taken": []}
    counts = Counter(gpu.name for gpu in own_hardware.shape_of(unused).gpus)
    free = Counter(() if leased else (gpu.name for gpu in shape.gpus))
    missing = own_hardware.missing_gpus(unused if leased else look.hardware)
    notes = [f"leased to {probes.lessee(look.holder or {})}" if leased else "", missing]
    return Host(
        name=host.address,
        note="; ".join(filter(None, notes)),
        cpus=shape.cpus,
        memory_gb=shape.memory_gb,
        gpus=tuple(GpuStock(name=name, total=count, free=free[name]) for name, count in counts.items()),
    )
