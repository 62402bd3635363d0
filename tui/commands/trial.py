"""The `check --launch` command."""

from msgspec.structs import replace

from skytui import trial as trials
from skytui.client.calls import Client
from skytui.client.following import states_of
from skytui.client.retrying import repeating
from skytui.model.errors import BadInput, EngineError
from skytui.model.infra import Trial
from tui.commands.base import consent, console, flags, plans, questions
from tui.commands.base.status_line import StatusLine, detaching

_STYLES = {"passed": "green", "warning": "yellow", "failed": "red"}


def run(infra: str, gpus: str | None, *, yes: bool, as_json: bool) -> int:
    try:
        request = trials.request(infra, gpus)
    except BadInput as error:
        raise BadInput(str(error).replace("--infra", "--launch")) from None
    client = flags.connect()
    (plan,) = consent.planned(client, lambda: [client.plan(request)], may_ask=not yes)
    plans.show_before_launch(replace(plan, over_ceiling=0), will_retry=False)  # No flag here raises the ceiling.
    console.say(trials.SUMMARY)
    if not yes:
        questions.confirm(f"Start the trial{plans.price_clause(plan)}?", default=not plan.most_hourly)
    trial = client.start_trial(replace(request, ceilings=plan.limits))
    name, said = trial.cluster, set[str]()
    try:
        try:
            console.say(f"Its cluster is {name}. Ctrl-C cancels the trial, and removes the machine.", "bold")
            trial = _follow(client, name, said)
        except KeyboardInterrupt:
            with detaching(lambda: f"The engine goes on, and removes {name}; see 'skytui status'."):
                repeating(lambda: client.cancel_trial(name))
                console.say("\nCancelled. Removing the machine; Ctrl-C again leaves that to the engine.", "yellow")
                trial = _follow(client, name, said)
    except EngineError as error:
        error.fix = f"{error.fix} {name} may still be up: see `skytui status`.".strip()
        raise
    if as_json:
        console.print_json(_as_json(trial))
    else:
        console.say("")
        print(trials.report(trial))
    return console.INTERRUPTED if trial.cancelled else int(not trial.passed)


def _follow(client: Client, name: str, said: set[str]) -> Trial:
    with StatusLine() as line:
        for trial in states_of(client, Trial, name):
            for check in trial.checks:
                if check.result in _STYLES and check.name not in said:
                    said.add(check.name)
                    line.say(f"{trials.MARKS[check.result]} {check.name}", _STYLES[check.result])
            if current := trial.current:
                line.waiting(current.name, current.detail, current.started_at or trial.started_at, current.limit)
    return trial


def _as_json(trial: Trial) -> dict[str, object]:
    checks = [
        {
            "name": check.name,
            "result": check.result,
            "seconds": round((check.ended_at or 0) - check.started_at, 1) if check.started_at else None,
            "detail": check.detail,
        }
        for check in trial.checks
    ]
    keys = ("passed", "cancelled", "cluster", "infra", "machine", "software", "notes")
    return console.fields(trial, *keys) | {"cost": round(trial.cost, 4), "checks": checks}
