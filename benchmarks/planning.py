"""How soon a running engine ranks the offers of all five price lists."""

import functools
import os
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.driving import cpu_seconds
from benchmarks.figures import Figure, Skipped, medians
from benchmarks.homes import scratch_home
from skytui.client.calls import Client
from skytui.model.clouds import PRICED_CLOUDS
from skytui.model.requests import LaunchRequest
from skytui.task.load import load_text
from tui.launch.plan_text import OFFERS_SHOWN

REAL_LISTS = Path(os.environ.get("SKYTUI_TEST_DATA") or Path(__file__).parents[2] / "shared" / "data") / "catalog"
LIMIT = 50
RUNS = 41
TASKS = {"`H100:8`": "accelerators: 'H100:8'", "`16GB+`": "accelerators: 16GB+", "`cpus: 2+`": "cpus: 2+"}


def plan() -> Iterator[Figure]:
    if not REAL_LISTS.is_dir():
        raise Skipped("it needs the real price lists, in the folder `catalog` of SKYTUI_TEST_DATA")
    with scratch_home() as box:
        box.env["SKYTUI_CATALOG_URL"] = str(REAL_LISTS)
        client = box.client
        engine = client.engine_status().pid
        clouds = ", ".join(f"infra: {cloud}" for cloud in PRICED_CLOUDS)
        for name, resources in TASKS.items():
            request = LaunchRequest(task=load_text(f"resources: {{{resources}, any_of: [{clouds}]}}", name).tasks[0])
            offers = client.plan(request).offers
            assert {offer.cloud for offer in offers} == set(PRICED_CLOUDS), client.plan(request).ruled_out
            before = cpu_seconds(engine) + time.process_time()
            [wall] = medians(functools.partial(_to_answer, client, request), runs=RUNS)
            cpu = 1000 * (cpu_seconds(engine) + time.process_time() - before) / (RUNS + 1)
            yield Figure(f"A plan for {name}, {len(offers):,} offers", wall, limit=LIMIT)
        yield Figure("The last of these, in CPU time of engine and client", cpu, limit=LIMIT)


def _to_answer(client: Client, request: LaunchRequest) -> float:
    start = time.perf_counter()
    while client.plan(request, first=OFFERS_SHOWN).pending:
        pass
    return 1000 * (time.perf_counter() - start)
