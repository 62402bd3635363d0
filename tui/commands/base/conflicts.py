"""`--in-place` and `--replace`: their flags, and the question when a job's files would disturb another job."""

import sys

import click

from skytui.client.calls import Client
from skytui.model.operation import Operation
from skytui.model.requests import OnConflict
from tui.commands.base import console, flags, questions
from tui.commands.base.flags import F

_ANSWERS: dict[str, OnConflict | None] = {"wait": None, "in place": "in_place", "replace": "replace"}


def conflict_flags(command: F) -> F:
    in_place = flags.remembered(
        "--in-place", is_flag=True, help="Put the files in the workdir even if running jobs see them change."
    )
    replace = flags.remembered("--replace", is_flag=True, help="First cancel the jobs whose files this would change.")
    return in_place(replace(command))


def on_conflict() -> OnConflict | None:
    if flags.given("in_place") and flags.given("replace"):
        raise click.UsageError("Give either --in-place or --replace.")
    return "in_place" if flags.given("in_place") else "replace" if flags.given("replace") else None


def offer_choices(client: Client, operation: Operation) -> None:
    """Ask at a terminal what a job should do that has to wait for others. It is already queued, and waits meanwhile."""
    if not (sys.stdin.isatty() and sys.stderr.isatty()):
        return
    job = client.job(operation.cluster_id, operation.job_id)
    if not job.blocked_by:
        return
    others = f"job{'s' * (len(job.blocked_by) > 1)} {', '.join(map(str, job.blocked_by))}"
    console.say(f"  w  wait for {others} to end")
    console.say(f"  i  in place: start now, and change the files of {others}")
    console.say(f"  r  replace: cancel {others}, and then start")
    if choice := _ANSWERS[questions.choose(f"What should job {job.id} do?", list(_ANSWERS))]:
        client.resolve_conflict(operation.cluster_id, job.id, choice)
