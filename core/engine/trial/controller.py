"""Starts, follows and cancels trials. One goes on without its client, and a new engine removes its machine."""

import platform
import time
from functools import partial
from secrets import token_hex

import msgspec

from core.engine.context import EngineContext
from core.engine.controller import Controller, KeyedTasks, guarded
from core.engine.operations.runner import Runner
from core.engine.trial import cleanup
from core.engine.trial.checks import Checks
from core.engine.trial.records import Sheet, Stored
from core.provision.registry import PROVIDERS
from skytui import __version__
from skytui.model.errors import BadInput, EngineError
from skytui.model.infra import Trial
from skytui.model.requests import Caller, LaunchRequest

_FACT = "trials"
_ENDINGS = ("teardown", "leftovers")


class TrialController(Controller):
    def __init__(self, engine: EngineContext, runner: Runner) -> None:
        self._engine, self._runner = engine, runner
        self.sheets: dict[str, Sheet] = {}  # Those that this engine has run.
        self._checks = KeyedTasks[str]("Checking {}", longest_pause=None)
        self._cleanups = KeyedTasks[str]("Cleaning up after {}", longest_pause=None)

    @property
    def busy(self) -> bool:
        return bool(self._cleanups)

    def resume(self) -> None:
        for stored in msgspec.json.decode(self._engine.store.fact(_FACT) or "[]", type=list[Stored]):
            sheet = self.sheets[stored.trial.cluster] = Sheet(self._engine, self._runner, stored, self._save)
            restarted = EngineError("The engine was restarted.", fix="Run the trial again.")
            self._cleanups.start(
                sheet.name, partial(self._clean_up, sheet, None if stored.trial.cancelled else restarted)
            )

    async def close(self) -> None:
        await self._cleanups.close()  # These go first, or they would take the end of the checks for their cue.
        await self._checks.close()

    def start(self, caller: Caller, request: LaunchRequest) -> Trial:
        self._engine.store.require_saved()
        wanted, name = request.task.resources[0], f"trial-{token_hex(3)}"
        if wanted.cloud not in PROVIDERS:
            raise BadInput(f"skytui does not launch on {wanted.cloud}.")
        software = f"skytui {__version__}, Python {platform.python_version()}, {platform.system()} {platform.machine()}"
        trial = Trial(cluster=name, infra=wanted.cloud, software=software, started_at=time.time())
        sheet = self.sheets[name] = Sheet(self._engine, self._runner, Stored(trial, caller), self._save)
        sheet.locate(wanted.cloud, wanted.region)
        self._save()
        self._checks.start(name, partial(_run_checks, sheet, request))
        self._cleanups.start(name, partial(self._clean_up, sheet))
        return sheet.trial

    def cancel(self, name: str) -> None:
        if self._checks.cancel(name):
            self.sheets[name].update(cancelled=True)

    async def _clean_up(self, sheet: Sheet, error: Exception | None = None) -> None:
        await self._checks.wait(sheet.name)
        with guarded("Closing a trial's checks"):
            _close_checks(sheet, error)
        with sheet.check("teardown"):
            await cleanup.tear_down(sheet)
        with sheet.check("leftovers"):
            await cleanup.find_leftovers(sheet)
        now, clusters = time.time(), self._engine.clusters
        cluster = clusters.named(sheet.name) or self._engine.store.latest_cluster(sheet.name)
        sheet.update(ended_at=now, cost=cluster.cost(0, now) if cluster else 0.0)
        self._save()

    def _save(self) -> None:
        unfinished = [sheet.stored for sheet in self.sheets.values() if not sheet.trial.ended_at]
        with guarded("Storing the trials"):  # A failing disk must not keep a machine from being torn down.
            self._engine.store.set_fact(_FACT, msgspec.json.encode(unfinished).decode())


async def _run_checks(sheet: Sheet, request: LaunchRequest) -> None:
    try:
        await Checks(sheet).run(request)
    except Exception as error:
        _close_checks(sheet, error)


def _close_checks(sheet: Sheet, error: Exception | None) -> None:
    """The error goes to the first check that is open."""
    for check in sheet.trial.checks:
        if check.name not in _ENDINGS and check.result in ("waiting", "running"):
            if error:
                sheet.fail(check.name, error)
                error = None
            else:
                sheet.mark(check.name, "skipped", "Cancelled." if sheet.trial.cancelled else "Not reached.")


class TrialCalls:
    """Each public method is a call of the engine's."""

    def __init__(self, engine: EngineContext, trials: TrialController) -> None:
        self._trials = trials
        engine.feed.add_kind(Trial, self._find, lambda trial: bool(trial.ended_at))

    def start_trial(self, caller: Caller, request: LaunchRequest) -> Trial:
        return self._trials.start(caller, request)

    def cancel_trial(self, caller: Caller, name: str) -> None:
        self._trials.cancel(name)

    def _find(self, name: str) -> Trial:
        if not (sheet := self._trials.sheets.get(name)):
            raise BadInput(f"The trial {name} has ended, and its report went with the engine that ran it.")
        return sheet.trial
