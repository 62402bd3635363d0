"""The `users` command."""

import time

import click

from skytui import display, usage
from skytui.model.cluster import Cluster
from skytui.model.volume import Volume
from skytui.usage import Usage
from tui.commands.base import console, flags
from tui.commands.base.table import print_table


@click.command()
@flags.output
@flags.config
def users(as_json: bool) -> None:
    """List everyone who uses this engine, with their clusters, GPUs and estimated spend in all workspaces."""
    client = flags.connect()
    billed: list[Cluster | Volume] = [*client.clusters(ended=True), *client.volumes(ended=True)]
    found = usage.of_everyone(client.user_context(), billed, time.time())
    if as_json:
        console.print_json([_as_json(each) for each in found])
    else:
        print_table(
            ["USER", "CLUSTERS", "GPUS", "$/H", "TODAY", f"{usage.DAYS}_DAYS"], [_as_row(each) for each in found]
        )


def _as_json(one: Usage) -> dict[str, object]:
    return console.fields(one, "name", "is_me") | {
        "clusters": [cluster.name for cluster in one.clusters],
        "gpus": one.gpus,
        "cost_per_hour": round(one.cost_per_hour, 6),
        "cost_today": round(one.today, 6),
        "cost_30_days": round(one.recently, 6),
    }


def _as_row(one: Usage) -> list[object]:
    row: list[object] = [one.name, len(one.clusters), usage.describe_gpus(one.gpus).replace(" ", "")]
    return [*row, display.rate(one.cost_per_hour), display.money(one.today), display.money(one.recently)]
