"""What a trial launch asks for, and the words for its question and its report in the command and the app."""

from msgspec.structs import replace

from skytui import display
from skytui.model.clouds import PRICED_CLOUDS
from skytui.model.errors import BadInput
from skytui.model.infra import Check, Result, Trial
from skytui.model.requests import LaunchRequest
from skytui.model.resources import Amount, Autostop, Budget
from skytui.task.load import load_command
from skytui.task.overrides import Overrides

_IDLE_MINUTES = 10
_LONGEST = 3600
MARKS: dict[Result, str] = {
    "waiting": "·",
    "running": "◐",
    "passed": "✓",
    "warning": "!",
    "failed": "✗",
    "skipped": "-",
}
NAME_WIDTH = 9
SUMMARY = (
    "The trial checks SSH, the node, an upload, a port, stop, start and autodown on one machine.\n"
    f"It then removes it. Timers are set for {_IDLE_MINUTES} idle minutes, and for {_LONGEST // 60} minutes in all."
)


def request(infra: str, gpus: str | None = None) -> LaunchRequest:
    task = load_command("true", Overrides(infra=infra, gpus=gpus)).tasks[0]
    wanted = task.resources[0]
    if not wanted.cloud:
        raise BadInput("A trial is of one provider.", fix="Name it: aws, gcp/us-central1, k8s/CONTEXT or ssh/POOL.")
    if wanted.cloud in PRICED_CLOUDS and not wanted.accelerator:  # The default machine has eight CPUs.
        wanted = replace(wanted, cpus=Amount(value=1, at_least=True), memory=Amount(value=2, at_least=True))
    return LaunchRequest(
        task=replace(task, name="trial", run=None, resources=(wanted,)),
        autostop=Autostop(idle_minutes=_IDLE_MINUTES, down=True, wait_for="jobs"),
        budget=Budget(max_duration=_LONGEST),
    )


def heading(trial: Trial) -> list[str]:
    return [f"skytui trial launch on {', '.join(filter(None, (trial.infra, trial.machine)))}", trial.software]


def took(check: Check, now: float) -> str:
    return display.duration((check.ended_at or now) - check.started_at) if check.started_at else ""


def line(check: Check) -> str:
    return f"{MARKS[check.result]} {check.name:<{NAME_WIDTH}} {took(check, 0):>6}  {check.detail}".rstrip()


def outcome(trial: Trial) -> str:
    warnings = sum(check.result == "warning" for check in trial.checks)
    result = f"Failed ({', '.join(trial.failed)})" if trial.failed else "Cancelled" if trial.cancelled else "Passed"
    result += f" with {display.counted(warnings, 'warning')}" * bool(warnings and trial.passed)
    cost = f", at an estimated cost of {display.money(trial.cost)}" if trial.cost else ""
    return f"{result} after {display.duration((trial.ended_at or 0) - trial.started_at)}{cost}."


def report(trial: Trial) -> str:
    notes = [f"Note: {note}" for note in trial.notes]
    return "\n".join([*heading(trial), *map(line, trial.checks), *notes, outcome(trial)])
