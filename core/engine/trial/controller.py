"""Runs trials. A trial goes on without its client, and after a restart the next engine removes its machine."""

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
from core.engine.trial.records import TrialRun, TrialState
from core.provision.registry import PROVIDERS
from skytui import __version__
from skytui.model.errors import BadInput, EngineError
from skytui.model.infra import Trial
from skytui.model.requests import Caller, LaunchRequest

_FACT = "trials"
_CLEANUP_CHECKS = ("teardown", "leftovers")


class TrialController(Controller):
    def __init__(self, engine: EngineContext, runner: Runner) -> None:
        self._engine, self._runner = engine, runner
        self.runs: dict[str, TrialRun] = {}  # This has only the trials of this engine.
        self._checks = KeyedTasks[str]("Checking {}", longest_pause=None)
        self._cleanups = KeyedTasks[str]("Cleaning up after {}", longest_pause=None)

    @property
    def busy(self) -> bool:
        return bool(self._cleanups)

    def resume(self) -> None:
        for state in msgspec.json.decode(self._engine.store.fact(_FACT) or "[]", type=list[TrialState]):
            run = self.runs[state.trial.cluster] = TrialRun(self._engine, self._runner, state, self._save)
            restarted = EngineError("The engine was restarted.", fix="Run the trial again.")
            self._cleanups.start(run.name, partial(self._clean_up, run, None if state.trial.cancelled else restarted))

    async def close(self) -> None:
        await self._cleanups.close()  # These go first, since they begin once the checks have ended.
        await self._checks.close()

    def start(self, caller: Caller, request: LaunchRequest) -> Trial:
        self._engine.store.require_saved()
        wanted, name = request.task.resources[0], f"trial-{token_hex(3)}"
        if wanted.cloud not in PROVIDERS:
            raise BadInput(f"skytui does not launch on {wanted.cloud}.")
        software = f"skytui {__version__}, Python {platform.python_version()}, {platform.system()} {platform.machine()}"
        trial = Trial(cluster=name, infra=wanted.cloud, software=software, started_at=time.time())
        run = self.runs[name] = TrialRun(self._engine, self._runner, TrialState(trial, caller), self._save)
        run.locate(wanted.cloud, wanted.region)
        self._save()
        self._checks.start(name, partial(_run_checks, run, request))
        self._cleanups.start(name, partial(self._clean_up, run))
        return run.trial

    def cancel(self, name: str) -> None:
        if self._checks.cancel(name):
            self.runs[name].update(cancelled=True)

    async def _clean_up(self, run: TrialRun, error: Exception | None = None) -> None:
        await self._checks.wait(run.name)
        with guarded("Closing a trial's checks"):
            _close_checks(run, error)
        with run.check("teardown"):
            await cleanup.tear_down(run)
        with run.check("leftovers"):
            await cleanup.find_leftovers(run)
        now, clusters = time.time(), self._engine.clusters
        cluster = clusters.named(run.name) or self._engine.store.latest_cluster(run.name)
        run.update(ended_at=now, cost=cluster.cost(0, now) if cluster else 0.0)
        self._save()

    def _save(self) -> None:
        unfinished = [run.state for run in self.runs.values() if not run.trial.ended_at]
        with guarded("Storing the trials"):  # A failing disk must not keep a machine from being torn down.
            self._engine.store.set_fact(_FACT, msgspec.json.encode(unfinished).decode())


async def _run_checks(run: TrialRun, request: LaunchRequest) -> None:
    try:
        await Checks(run).run(request)
    except Exception as error:
        _close_checks(run, error)


def _close_checks(run: TrialRun, error: Exception | None) -> None:
    """Fail the first open check with the error, and skip the other open ones."""
    for check in run.trial.checks:
        if check.name not in _CLEANUP_CHECKS and check.result in ("waiting", "running"):
            if error:
                run.fail(check.name, error)
                error = None
            else:
                run.mark(check.name, "skipped", "Cancelled." if run.trial.cancelled else "Not reached.")
