"""A plan limits what failover may pay, and the confirmation names that limit."""

from core.engine.planning import planner
from core.provision.contract import Traits
from skytui.model.errors import NoCapacity
from skytui.model.offer import Offer, Quote
from skytui.model.requests import LaunchRequest
from tests.support.price_lists import task_with
from tui.text import price_wording


def quoting(planning, cloud, quote):
    async def offers(self, wanted, num_nodes):
        return quote

    planning.clouds[cloud].offers = offers


async def test_failover_ends_at_twice_the_first_price_unless_the_task_says_more(planning):
    plan = await planning.plan("")
    assert [offer.price for offer in plan.offers] == [0.2, 0.26, 0.39, 0.4, 0.4]
    assert price_wording.rate(plan) == "at $0.20 an hour (on failover, up to $0.40)"
    assert "leaves out 3 offers" in price_wording.failover(plan)
    (dear,) = plan.ruled_out[:1]
    assert (dear.infra, dear.reason.partition(",")[0]) == (
        "lambda",
        "$0.75 an hour is above this launch's ceiling of $0.40",
    )
    assert (await planning.order("max_hourly_cost: 0.8"))[-1] == "lambda 0.75"


async def test_each_dearer_alternative_and_a_fallback_to_on_demand_has_its_own_ceiling(planning):
    plan = await planning.plan("infra: aws, accelerators: [L4, 'A100-80GB:8']")
    assert [offer.price for offer in plan.offers] == [0.8, 40]
    assert price_wording.ceilings(plan) == "$1.60 for L4:1 and $80.00 for A100-80GB:8"
    plan = await planning.plan("infra: aws, any_of: [use_spot: true, use_spot: false]")
    assert [offer.price for offer in plan.offers] == [0.15, 0.17, 0.4, 0.4, 0.45]
    assert price_wording.ceilings(plan) == "$0.30 for spot and $0.80 for on-demand"


async def test_a_shortage_does_not_raise_the_next_launchs_ceiling(planning):
    first = await planning.plan("")
    for offer in first.offers[:3]:
        planning.engine.blocklist.remember(offer, 1, NoCapacity("Sold out."), 60)
    second = await planning.plan("")
    assert (second.hourly, second.limits) == (0.4, first.limits)


async def test_free_hardware_sets_no_ceiling_and_a_pool_counts_its_dearest_host(planning):
    quoting(planning, "aws", Quote(offers=(Offer(cloud="aws"),)))
    planning.clouds["aws"].traits = Traits()
    assert (await planning.plan("infra: aws")).limits == (0,)
    assert price_wording.rate(await planning.plan("infra: aws")) == ""
    assert (await planning.plan("accelerators: L4")).limits == (0.88,)
    quoting(planning, "aws", Quote(offers=(Offer(cloud="aws", price=0.4, dearest=1.2),)))
    assert (await planning.plan("infra: aws")).limits == (2.4,)


async def test_what_is_sold_out_has_a_ceiling_before_the_wait_begins(planning):
    quoting(planning, "lambda", Quote.refusal("lambda", "sold out", busy=True, price=2))
    plan = await planning.plan("infra: lambda")
    assert price_wording.rate(plan) == "at an hourly price of up to $4.00"
    assert price_wording.failover(plan) == "Hourly ceiling on failover: $4.00."
    quoting(planning, "lambda", Quote(offers=(Offer(cloud="lambda", price=4.5),)))
    later = await planner.rank(
        planning.engine, LaunchRequest(task=task_with("infra: lambda")), planning.caller, confirmed=plan.limits
    )
    assert not later.choices
    assert "$4.50 an hour is above this launch's ceiling of $4.00" in str(later.refusal())


async def test_the_order_the_ceiling_and_the_cap_count_disks_and_addresses(planning):
    quoting(planning, "aws", Quote(offers=(Offer(cloud="aws", price=0.1, extras=1.76),)))
    assert "aws 0.1" not in await planning.order("")
    plan = await planning.plan("infra: aws", "budget.max_hourly_cost=0.5")
    assert plan.ruled_out[0].reason == "$1.86 an hour is more than budget.max_hourly_cost ($0.50)"
    assert not price_wording.failover(plan)
