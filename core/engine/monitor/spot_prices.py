"""Books a spot price that moves while machines run, and keeps their budget safe from a rise that no engine sees."""

import contextlib
import time
from collections.abc import Sequence

from msgspec.structs import replace

from core.agent.methods import Methods
from core.engine.context import EngineContext
from core.engine.monitor.job_sync import clock_skew
from core.provision.capabilities import ReportsSpotPrices
from core.provision.contract import Order, Provider
from core.remote.concurrency import each
from skytui import budgets
from skytui.model.cluster import Cluster, Period
from skytui.model.errors import SkytuiError

_LISTINGS_BETWEEN = 4


async def refresh(engine: EngineContext, cluster_id: str) -> None:
    """Book the prices since the last time. After a failure that time stays unbooked, for the next try."""
    clusters, now = engine.clusters, time.time()
    cluster, placement = clusters.live.get(cluster_id), clusters.placements.get(cluster_id)
    if not (cluster and placement and placement.access and placement.order and placement.order.offer.spot):
        return
    context, order = engine.context(placement.caller), placement.order
    unbooked = [its for its in cluster.periods if not its.stopped and (its.end or now) > placement.priced_until]
    is_due = now - placement.priced_until > _LISTINGS_BETWEEN * context.settings.provision.watch_interval
    if not (unbooked and is_due and isinstance(engine.provider(cluster_id, context), ReportsSpotPrices)):
        return
    with contextlib.suppress(SkytuiError):
        async with engine.account(placement.access) as provider:
            assert isinstance(provider, ReportsSpotPrices)
            steps = await provider.spot_prices(order, max(unbooked[0].start, placement.priced_until))
        if cluster_id in clusters.live and clusters.placements[cluster_id].order == order:
            disks = sum(machine.stopped_price for machine in placement.machines)
            hourly = [(start, price * order.num_nodes + disks) for start, price in steps]
            with engine.store.transaction():
                clusters.update(cluster_id, periods=repriced(clusters.live[cluster_id].periods, hourly))
                clusters.place(cluster_id, priced_until=now)
                for job in engine.jobs.current(engine.store.jobs(cluster_id)):
                    if job.spot_share and (job.ended_at or now) > placement.priced_until:
                        engine.jobs.save(job.repriced(clusters.live[cluster_id], now))


def repriced(periods: Sequence[Period], steps: Sequence[tuple[float, float]]) -> tuple[Period, ...]:
    """Return the periods at the prices of `steps`, each a time and the price from then on. Stops keep theirs."""
    found: list[Period] = []
    for period in periods:
        if period.stopped:
            found.append(period)
            continue
        earlier = [price for start, price in steps if start <= period.start]
        found.append(replace(period, hourly=earlier[-1]) if earlier else period)
        for start, price in steps:
            if found[-1].start < start < (period.end or float("inf")) and price != found[-1].hourly:
                found[-1:] = replace(found[-1], end=start), replace(period, start=start, hourly=price)
    return tuple(found)


def ceiling(order: Order | None, provider: Provider) -> float | None:
    """Return the most that the machines together can cost an hour, or None if their price does not move."""
    if order and order.max_price and order.offer.spot and isinstance(provider, ReportsSpotPrices):
        return order.max_price * order.num_nodes
    return None


def safe_until(cluster: Cluster, order: Order | None, provider: Provider, now: float) -> float | None:
    """Return when the budget would be used up if the price rose to its ceiling now, and stayed there."""
    most, cost_left = ceiling(order, provider), budgets.left(cluster, now)[0]
    return now + cost_left / most * 3600 if most and cost_left is not None else None


async def postpone_deadline(engine: EngineContext, cluster_id: str) -> None:
    """Give the nodes the time that was saved while the price was below its ceiling."""
    cluster, placement = engine.clusters.live.get(cluster_id), engine.clusters.placements.get(cluster_id)
    if not (cluster and placement and (budget := cluster.budget) and budget.safe_until):
        return
    context = engine.context(placement.caller)
    booked_until = max(placement.priced_until, budget.since)
    later = safe_until(cluster, placement.order, engine.provider(cluster_id, context), booked_until)
    if not later or later <= budget.safe_until or budget.safe_until <= time.time() or cluster.periods[-1].stopped:
        return
    # It is recorded first, since an earlier time than the nodes' would make a preemption look like the budget's end.
    engine.clusters.update(cluster_id, budget=replace(budget, safe_until=later))
    end = budgets.deadline(engine.clusters.live[cluster_id], time.time())
    if not end:
        return

    async def tell(rank: int) -> None:
        machine = placement.machines[rank]
        with contextlib.suppress(SkytuiError):
            _, channel = await context.link(machine.ssh)
            at = end.at + await clock_skew(channel, machine.id)
            await channel.call(machine.id, Methods.postpone_budget, since=budget.since, deadline=at)

    await each(map(tell, range(cluster.num_nodes)))


async def postpone_job_deadlines(engine: EngineContext, cluster_id: str) -> None:
    """Give each running job the time that it saved while the price was below its ceiling."""
    jobs = [job for job in engine.jobs.open[cluster_id].values() if job.spot_share]
    if not (jobs and cluster_id in engine.clusters.live):
        return
    cluster, placement = engine.clusters.live[cluster_id], engine.clusters.placements[cluster_id]
    context, head, until = engine.context(placement.caller), placement.machines[0], placement.priced_until
    most = ceiling(placement.order, engine.provider(cluster_id, context))
    for job in jobs:
        if most and job.started_at and job.started_at < until:
            saved = until - job.started_at - cluster.cost(job.started_at, until) / most * 3600
            _, channel = await context.link(head.ssh)
            await channel.call(head.id, Methods.postpone_job_budget, job_id=job.id, saved=saved)
