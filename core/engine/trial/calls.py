"""The engine's calls for trials."""

from core.engine.context import Calls, EngineContext
from core.engine.trial.controller import TrialController
from skytui.model.errors import BadInput
from skytui.model.infra import Trial
from skytui.model.requests import Caller, LaunchRequest


class TrialCalls(Calls):
    def __init__(self, engine: EngineContext, trials: TrialController) -> None:
        super().__init__(engine)
        self._trials = trials
        engine.feed.add_kind(Trial, self._find, lambda trial: bool(trial.ended_at))

    def start_trial(self, caller: Caller, request: LaunchRequest) -> Trial:
        return self._trials.start(caller, request)

    def cancel_trial(self, caller: Caller, name: str) -> None:
        self._trials.cancel(name)

    def _find(self, name: str) -> Trial:
        if not (run := self._trials.runs.get(name)):
            raise BadInput(f"The trial {name} has ended, and its report went with the engine that ran it.")
        return run.trial
