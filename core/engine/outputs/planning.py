"""Says before a launch what keeping its results may cost on machines that cannot stop."""

from core.engine.buckets.grants import only_reads
from core.provision.capabilities import can_stop
from core.provision.contract import Context
from core.provision.registry import provider_for
from skytui import display
from skytui.model.offer import Plan
from skytui.model.task import Task


def _writes_to_buckets(task: Task) -> bool:
    return not all(map(only_reads, task.buckets.values()))


def keeping_warnings(plan: Plan, task: Task, context: Context, *, has_outputs: bool) -> list[str]:
    """Return the warning for a launch whose machines a timer or a clean-up is to end."""
    kinds = [
        *["an output has not arrived"] * has_outputs,
        *["a write has not reached its bucket"] * _writes_to_buckets(task),
    ]
    places = (
        {(offer.cloud, offer.spot): offer for offer in reversed(plan.offers) if offer.cloud != "*"} if kinds else {}
    )
    unable = [each for each in places.values() if not can_stop(provider_for(each.cloud, context), spot=each.spot)]
    if not unable:
        return []
    offer, hours = min(unable, key=plan.offers.index), context.settings.jobs.keep_hours
    cost = f", for up to {display.money(offer.total_price * plan.num_nodes * hours)}" if offer.total_price else ""
    return [
        f"{'Spot machines' if offer.spot else 'Machines'} on {offer.cloud} cannot stop. If {' or '.join(kinds)} when "
        f"they are due to end, they stay up for {display.minutes(hours * 60)} more (jobs.keep_hours){cost}, or until "
        "a budget runs out. After that it is lost."
    ]
