"""`gpus list`, also known as `show-gpus`."""

import difflib
import math
import re
import time
from collections.abc import Sequence

import click

from skytui import display
from skytui.client.calls import Client
from skytui.model.errors import BadInput, NothingFits, SkytuiError
from skytui.model.prices import PRICED_CLOUDS, GpuPrice, Prices, cheapest
from skytui.model.resources import Accelerator, Amount
from skytui.reader.fields import parse_typed
from skytui.task.infra import parse_infra
from skytui.task.quantities import parse_accelerator
from tui.commands import gpu_tables
from tui.commands.base import console, flags, suggestions
from tui.commands.base.status_line import StatusLine

_OLD = 24 * 3600


@click.command("show-gpus")
@click.argument("wanted", required=False, metavar="[NAME[:COUNT]]", shell_complete=suggestions.gpus)
@click.option("--all", "-a", "show_all", is_flag=True, help="List the machines of every GPU.")
@click.option(
    "--infra",
    metavar="CLOUD[/REGION]",
    shell_complete=suggestions.infra,
    help="Only this cloud or region. k8s and ssh show what is free.",
)
@click.option("--cloud", hidden=True)
@click.option("--region", hidden=True)
@click.option("--all-regions", is_flag=True, help="List every region, not only each machine's cheapest.")
@click.option("--refresh", "-r", is_flag=True, help="Fetch the price lists again first.")
@click.option("--verbose", "-v", is_flag=True, hidden=True, expose_value=False)
@flags.workspace
@flags.output
@flags.config
def show_gpus(
    wanted: str | None,
    show_all: bool,
    infra: str | None,
    cloud: str | None,
    region: str | None,
    all_regions: bool,
    refresh: bool,
    as_json: bool,
    config: tuple[str, ...],
) -> None:
    """List GPUs and their hourly prices. It needs no credentials, and says nothing about a cloud's stock.

    \b
      skytui gpus list
      skytui gpus list H100:8 --all-regions
      skytui gpus list 80GB+ --infra aws/us-east-1
    """
    if infra and (cloud or region):
        raise click.UsageError("Give either --infra, or --cloud and --region.")
    infra = infra or (f"{cloud or '*'}/{region or '*'}")
    place = parse_typed(infra, parse_infra)
    if place["zone"]:
        raise click.UsageError("Prices are listed by region. `launch --dryrun` takes a zone.")
    accelerator = parse_typed(wanted, parse_accelerator) if wanted else None
    count = accelerator.count if accelerator and re.search(r":\s*[\d.]+\s*$", wanted or "") else None
    client, cloud, region = flags.connect(config), place["cloud"], place["region"]
    if cloud in ("ssh", "kubernetes"):
        gpu_tables.show_stock(client, cloud, region, accelerator, count, as_json=as_json)
        return
    if cloud and cloud not in PRICED_CLOUDS:
        raise BadInput(f"There is no price list for {cloud}.", fix=f"Name {', '.join(PRICED_CLOUDS)}, k8s or ssh.")
    rows = _matching(_fetch(client, cloud, refresh=refresh), region, accelerator, count)
    rows.sort(key=lambda row: (row.gpu.casefold(), row.count, row.price or math.inf, row.spot_price or math.inf))
    shown = rows if all_regions else _cheapest_of_each_type(rows)
    if as_json:
        gpu_tables.print_json(shown)
    elif accelerator or show_all or all_regions:
        gpu_tables.print_machines(shown)
    else:
        gpu_tables.print_overview(rows)


gpus = click.Group("gpus", {"list": show_gpus}, no_args_is_help=False, help="List GPUs and their prices.")


def _fetch(client: Client, cloud: str | None, *, refresh: bool) -> list[GpuPrice]:
    states: dict[str, Prices] = {}
    rows: dict[str, Sequence[GpuPrice]] = {}
    began = time.time()
    with StatusLine() as line, client.prices([cloud] if cloud else [], refresh=refresh, until_fresh=refresh) as stream:
        for state in stream:
            states[state.cloud] = state
            if state.gpus is not None:
                rows[state.cloud] = state.gpus
            line.waiting(
                "Fetching prices", ", ".join(_progress(each) for each in states.values() if each.loading), began
            )
    if states and not rows:
        raise SkytuiError("\n".join(state.error for state in states.values()), fix=next(iter(states.values())).fix)
    for state in states.values():
        age = time.time() - (state.as_of or time.time())
        old = f"The prices of {state.cloud} are {display.age(age)} old." if state.as_of else ""
        if state.error or age > _OLD:
            console.warn(f"{old} {state.error}".strip())
    return [row for each in rows.values() for row in each]


def _progress(state: Prices) -> str:
    return f"{state.cloud} {state.progress}" if state.received else state.cloud


def _matching(
    rows: list[GpuPrice], region: str | None, wanted: Accelerator | None, count: float | None
) -> list[GpuPrice]:
    if region:
        regions = {row.region for row in rows}
        if not (rows := [row for row in rows if row.region.casefold() == region.casefold()]):
            raise NothingFits(f"No GPUs are listed in {region}.", fix=_near(region, regions))
    if wanted is None:
        return rows
    named = [row for row in rows if _is(row, wanted)]
    if not named:
        raise NothingFits(f"No {wanted.label} is listed.", fix=_near(wanted.label, {row.gpu for row in rows}))
    if found := [row for row in named if count in (None, row.count)]:
        return found
    counts = ", ".join(f"{each:g}" for each in sorted({row.count for row in named}))
    raise NothingFits(f"No {wanted} is listed.", fix=f"It comes in counts of {counts}.")


def _is(row: GpuPrice, wanted: Accelerator) -> bool:
    """To browse is not to launch, so H100 shows H100-SXM too."""
    if wanted.name:
        return f"{row.gpu}-".casefold().startswith(f"{wanted.name}-".casefold())
    size, has = wanted.memory_gb or Amount(value=0, at_least=True), row.gpu_memory_gb or 0
    return wanted.vendor in (None, row.vendor) and (has >= size.value if size.at_least else has == size.value)


def _near(name: str, names: set[str]) -> str:
    known = {each.casefold(): each for each in names}
    near = [known[each] for each in difflib.get_close_matches(name.casefold(), known)]
    return f"Did you mean {' or '.join(near)}?" if near else "`skytui gpus list --all-regions` shows all."


def _cheapest_of_each_type(rows: Sequence[GpuPrice]) -> list[GpuPrice]:
    by_type: dict[tuple[object, ...], list[GpuPrice]] = {}
    for row in rows:
        by_type.setdefault((row.gpu, row.count, row.cloud, row.instance_type), []).append(row)
    return [cheapest(regions) for regions in by_type.values()]
