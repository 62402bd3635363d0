"""On Nebius a spot price moves while a machine runs, also while no engine is there to see it."""

import json
import time

import pytest
from msgspec.structs import replace

from core.engine.state.records import Placement
from core.store.records import Store
from skytui.model.requests import LaunchRequest
from skytui.model.resources import Accelerator, Budget, Resources
from skytui.model.task import Task
from tests.support.budgets import let_pass
from tests.support.managed import task_on
from tests.support.waiting import until

HOUR = 3600


def test_costs_follow_the_price_and_the_nodes_hold_a_deadline_that_no_rise_can_overspend(sky):
    nebius, box = sky.open("nebius"), sky.box
    task = task_on("nebius", Resources(accelerator=Accelerator(name="H100"), use_spot=True))
    request = LaunchRequest(task=task, cluster="a", budget=Budget(max_cost=100))
    plan = box.client.plan(request)
    assert "counts at the ceiling" in plan.budget
    box.finish(box.client.launch(request))
    (vm,), disk = nebius.machines().values(), plan.hourly - 1.25

    def hours_left():
        return (json.loads(vm.root("cat /home/ubuntu/.skytui-node/*/budget.json"))["deadline"] - time.time()) / HOUR

    assert hours_left() == pytest.approx(100 / plan.most_hourly, abs=0.05)

    let_pass(box, "a", 10 * HOUR, [vm])
    store = Store(box.home.database)
    ((cluster, placement),) = store.live_clusters(Placement)
    aged = replace(cluster, budget=replace(cluster.budget, safe_until=cluster.budget.safe_until - 10 * HOUR))
    with store.transaction():
        store.save_cluster(aged, replace(placement, priced_until=0))
    store.close()
    held = vm.root("ls /home/ubuntu/.skytui-node/*/budget.json").strip()
    vm.root(f"""sed -i -E 's/"since": ?[0-9.]+/"since": {aged.budget.since!r}/' {held}""")
    now = time.time()
    nebius.market.changes += [(now - 8 * HOUR, 2.4), (now - 4 * HOUR, 1.5)]
    until(lambda: box.cluster("a").cost_per_hour == pytest.approx(1.5 + disk))
    spent, billed = box.cluster("a").cost(0, now), 2 * 1.25 + 4 * 2.4 + 4 * 1.5 + 10 * disk
    assert billed - 0.05 <= spent < billed + 1
    until(lambda: hours_left() == pytest.approx((100 - spent) / plan.most_hourly, abs=0.05))

    # A job's budget lasts as long as it would at the ceiling, plus what it saves. Its cost follows a later rise.
    budget = Budget(max_cost=6 * plan.most_hourly / HOUR)
    box.finish(box.client.exec(LaunchRequest(task=Task(run="sleep 600"), cluster="a", budget=budget)))
    nebius.market.changes.append((time.time(), 2.0))
    until(lambda: box.cluster("a").cost_per_hour == pytest.approx(2 + disk))
    job = box.ended_job("a")
    assert "may be used up" in job.reason
    assert job.hourly == pytest.approx(2 + disk, abs=0.3)  # A gap in the history is booked at the ceiling.
    saved = float(vm.root(f"cat /home/ubuntu/.skytui-node/*/jobs/{job.id}/saved.json"))
    assert 0 < saved < job.duration(0) * (1 - job.hourly / plan.most_hourly)

    box.finish(box.client.stop("a"))
    box.finish(box.client.start("a", budget=Budget(max_cost=100)))
    box.client.stop_engine()
    store = Store(box.home.database)
    ((_, placement),) = store.live_clusters(Placement)
    store.close()
    assert placement.order.timers.budget / HOUR == pytest.approx(100 / plan.most_hourly, abs=0.05)
