"""The planner's ranking matches a brute-force search, on random price lists."""

import csv
import io
import random

from skytui.model.resources import Accelerator, Amount, Resources
from skytui.model.task import Task
from tests.support.price_lists import write_lists
from tests.support.properties import seeds

GPU_GB = {"A100": 40, "A100-80GB": 80, "H100": 80, "L4": 24, "L40": 48}
REGIONS = ("north", "south", "west")
COLUMNS = "InstanceType AcceleratorName AcceleratorCount vCPUs MemoryGiB Region AvailabilityZone Price SpotPrice"


def random_rows(dice, cloud):
    for number in range(40):
        gpu, cpus = dice.choice([*GPU_GB, "", ""]), dice.choice([2, 4, 8, 16])
        name = f"{'p5' if gpu else dice.choice(['m6i', 't3'])}.{number}xlarge"
        hardware = (name, gpu, dice.choice([1, 1, 8]) if gpu else "", cpus, cpus * dice.choice([2, 4, 8]))
        for region in dice.sample(REGIONS, 2):
            for zone in dice.sample("abc", 2):
                prices = (dice.choice(["", *range(1, 30)]) for _ in range(2))
                row = dict(zip(COLUMNS.split(), (*hardware, region, f"{region}-{zone}", *prices), strict=True))
                yield row | {"cloud": cloud}


def random_resources(dice):
    def maybe(chance, *values):
        return dice.choice(values) if dice.random() < chance else None

    at_least = [dice.random() < 0.6 for _ in range(3)]
    by_name = Accelerator(name=dice.choice([*GPU_GB, "a100", "A10"]), count=dice.choice([1, 1, 8]))
    by_size = Accelerator(memory_gb=Amount(value=dice.choice([24, 40, 80]), at_least=at_least[0]))
    region = maybe(0.3, *REGIONS)
    return Resources(
        cloud=maybe(0.3, "aws", "nebius"),
        region=region,
        zone=region and maybe(0.3, f"{region}-a"),
        instance_type=maybe(0.1, *(f"p5.{number}xlarge" for number in range(40))),
        accelerator=maybe(0.6, by_name, by_size),
        cpus=maybe(0.4, Amount(value=dice.choice([2, 4, 8]), at_least=at_least[1])),
        memory=maybe(0.4, Amount(value=32, at_least=at_least[2]), Amount(value=4, per_cpu=True)),
        use_spot=dice.random() < 0.3,
        max_hourly_cost=maybe(0.3, 3, 15),
    )


def meets(amount, value, cpus=1):
    if amount is None:
        return True
    return (
        value >= amount.value * cpus
        if amount.per_cpu
        else value == amount.value or (amount.at_least and value > amount.value)
    )


def fits(row, wanted):
    gpu, name = wanted.accelerator, row["AcceleratorName"]
    exact = (
        *((wanted.cloud, row["cloud"]), (wanted.region, row["Region"]), (wanted.zone, row["AvailabilityZone"])),
        *((wanted.instance_type, row["InstanceType"]), (gpu and gpu.count, row["AcceleratorCount"])),
        (gpu and gpu.name and gpu.name.upper(), name),
    )
    return (
        all(asked in (None, has) for asked, has in exact)
        and row["SpotPrice" if wanted.use_spot else "Price"]
        and meets(gpu and gpu.memory_gb, GPU_GB.get(name, 0))
        and meets(wanted.cpus, row["vCPUs"])
        and meets(wanted.memory, row["MemoryGiB"], row["vCPUs"])
    )


def oddness(row, wanted):
    """Return how far a row is from the defaults. Of a cloud's rows, only the nearest count."""
    if wanted.accelerator or wanted.instance_type:
        return ()
    special = row["cloud"] == "aws" and not row["InstanceType"].startswith("m6i")
    cramped = not wanted.memory and row["MemoryGiB"] < 4 * row["vCPUs"]
    small = not wanted.memory and not wanted.cpus and not cramped and row["vCPUs"] < 8
    return row["AcceleratorCount"] or 0, special, cramped, small


def brute_force(rows, task):
    """Return each offer, with the rank that it has to be sorted by."""
    found = []
    for number, wanted in enumerate(task.resources):
        fitting = [row for row in rows if fits(row, wanted)]
        for row in fitting:
            price = row["SpotPrice" if wanted.use_spot else "Price"]
            least = min(oddness(other, wanted) for other in fitting if other["cloud"] == row["cloud"])
            if oddness(row, wanted) == least and price <= (wanted.max_hourly_cost or price):
                offer = (row["cloud"], row["AvailabilityZone"], row["InstanceType"], wanted.use_spot, price)
                found.append((number * task.ordered, price, wanted, offer))
    found.sort(key=lambda each: each[:2])
    ranks = {}
    for preference, price, wanted, offer in found:
        own_first = next(each[1] for each in found if each[2] is wanted)
        market_first = next(each[1] for each in found if each[2].use_spot == wanted.use_spot)
        if price <= (wanted.max_hourly_cost or 2 * max(own_first, market_first)):
            ranks.setdefault(offer, (preference, price))
    return ranks


@seeds(6)
async def test_the_ranking_is_that_of_brute_force(planning, seed):
    dice, rows, served = random.Random(seed), [], 0
    for cloud in ("aws", "nebius"):
        own, text = list(random_rows(dice, cloud)), io.StringIO()
        writer = csv.DictWriter(text, dice.sample(COLUMNS.split(), 9), extrasaction="ignore")
        writer.writeheader()
        writer.writerows(own)
        write_lists(planning.folder, {cloud: text.getvalue()})
        rows += own
    for cloud in ("gcp", "lambda", "runpod"):
        planning.clouds[cloud].enabled = False
    for _ in range(60):
        alternatives = tuple(random_resources(dice) for _ in range(dice.choice([1, 1, 2, 3])))
        task = Task(resources=alternatives, ordered=dice.random() < 0.5)
        plan, ranks = await planning.plan(task), brute_force(rows, task)
        offers = [(each.cloud, each.zone, each.instance_type, each.spot, each.price) for each in plan.offers]
        assert sorted(offers) == sorted(ranks), task
        assert [ranks[offer] for offer in offers] == sorted(ranks.values()), task
        assert offers or any(each.infra.startswith(("aws", "nebius")) for each in plan.ruled_out)
        served += bool(offers)
    assert served > 20
