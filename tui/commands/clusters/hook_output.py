"""`logs --hook`."""

from collections.abc import Sequence
from typing import cast, get_args

import click

from skytui.client.calls import Client
from skytui.model.task import HookEvent
from tui.commands.base.detaching import detaching
from tui.commands.base.job_output import Stdout


def show_hook_output(client: Client, words: Sequence[str], rank: int | None, tail: int, follow: bool) -> int:
    """`words` are a cluster, and perhaps an event before or after it."""
    events = get_args(HookEvent)
    cluster, *rest = reversed(words) if words[0] in events else words
    if len(rest) > 1 or not set(rest) <= set(events):
        raise click.UsageError(f"--hook takes a cluster, and perhaps one of {', '.join(events)}.")
    event, stdout = cast(HookEvent, rest[0]) if rest else None, Stdout()
    with detaching(lambda: f"The hooks go on.\n  Follow them:  skytui logs --hook {cluster}"):
        try:
            for chunk in client.hook_log(cluster, event, rank=rank, tail=tail, follow=follow):
                stdout.write(chunk.data)
        finally:
            stdout.close()
    return 0
