"""Holds a running trial: its checks, the orders that it has placed, and the operations that it waits for."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from core.engine.context import EngineContext
from core.engine.operations.runner import Runner
from core.engine.state.records import Placement
from core.engine.trial.redaction import Anonymiser
from core.provision.capabilities import HasHosts
from core.provision.registry import provider_for
from skytui import display
from skytui.model.cluster import Cluster
from skytui.model.errors import EngineError, SkytuiError
from skytui.model.infra import Check, Result, Trial
from skytui.model.operation import Operation
from skytui.model.requests import Caller

log = logging.getLogger(__name__)
_MOST_NOTES = 8


class TrialState(Struct, frozen=True):
    trial: Trial
    caller: Caller
    placements: dict[str, Placement] = {}  # By order, since each attempt may have left something.


class TrialRun:
    def __init__(self, engine: EngineContext, runner: Runner, state: TrialState, save: Callable[[], None]) -> None:
        self.engine, self.runner, self._save = engine, runner, save
        self.trial, self.caller, self.placements = state.trial, state.caller, dict(state.placements)
        self.name = self.trial.cluster
        self.context = engine.context(self.caller)
        self.anonymiser = Anonymiser()
        self.anonymiser.learn_caller(self.context)
        for placement in self.placements.values():
            self.anonymiser.learn_placement(placement)

    @property
    def state(self) -> TrialState:
        return TrialState(self.trial, self.caller, self.placements)

    @property
    def cluster(self) -> Cluster:
        return self.engine.clusters.find(self.name)

    @property
    def placement(self) -> Placement:
        return self.engine.clusters.placements[self.cluster.id]

    def update(self, **changes: Any) -> None:
        self.trial = replace(self.trial, **changes)
        self.engine.feed.publish(self.trial)

    def result_of(self, name: str) -> Result:
        return next(check.result for check in self.trial.checks if check.name == name)

    def mark(self, name: str, result: Result, detail: str = "", **times: float | None) -> None:
        self.note_placement()
        detail = self.anonymiser.clean(detail)

        def marked(check: Check) -> Check:
            now, is_open = time.time(), result in ("waiting", "running")
            began = None if result in ("waiting", "skipped") else check.started_at or now
            fields: dict[str, Any] = {"started_at": began, "ended_at": None if is_open else now, "limit": None} | times
            return replace(check, result=result, detail=detail, **fields)

        changed = result != self.result_of(name)
        self.update(checks=tuple(marked(each) if each.name == name else each for each in self.trial.checks))
        if changed:
            self._save()

    def waiting(self, detail: str, limit: float | None = None) -> None:
        if check := self.trial.current:
            self.mark(check.name, "running", detail, limit=limit)

    @contextlib.contextmanager
    def check(self, name: str) -> Iterator[None]:
        """Run a block that marks the check's result. An error in it fails this check alone."""
        self.mark(name, "running")
        try:
            yield
        except Exception as error:
            self.fail(name, error)

    def fail(self, name: str, error: Exception) -> None:
        if not isinstance(error, SkytuiError):
            log.error("The check %s of %s failed", name, self.name, exc_info=error)
            error = EngineError.unexpected(error)
        self.mark(name, "failed", str(error))

    def note_placement(self) -> None:
        cluster = self.engine.clusters.named(self.name)
        placement = self.engine.clusters.placements[cluster.id] if cluster else None
        if not (placement and placement.order) or self.placements.get(placement.order.name) == placement:
            return
        self.placements[placement.order.name] = placement
        self.anonymiser.learn_placement(placement)
        offer = placement.order.offer
        price = f"{display.money(offer.total_price)}/h" if offer.total_price else ""
        self.update(machine=", ".join(filter(None, (offer.instance_type, str(offer.shape or ""), price))))
        self.locate(offer.cloud, offer.region)

    def locate(self, cloud: str, region: str | None) -> None:
        """Record where the trial runs, but not the name of a pool or context, which may hold an account's id."""
        if isinstance(provider_for(cloud, self.context), HasHosts):
            self.anonymiser.learn("<place>", region)
            region = None
        self.update(infra="/".join(filter(None, (cloud, region))))

    async def finish(self, operation: Operation, show: Callable[[Operation], None] | None = None) -> Operation:
        """Return the operation once it has succeeded, or raise its error."""
        with self.engine.feed.listen(("of", operation.cluster_id)) as changed:
            while True:
                changed.clear()
                operation = self.runner.find(operation.id)
                if show:
                    show(operation)
                elif step := operation.current_step:
                    self.waiting(step.detail, step.limit)
                if operation.status.ended:
                    break
                await changed.wait()
        self._take_notes(operation)
        if operation.failure:
            raise operation.failure.to_error()
        return operation

    def _take_notes(self, operation: Operation) -> None:
        own_failure = f"✗ {operation.failure}".splitlines()[0]
        logged = self.engine.logs.text(self.engine.home.operation_log(operation.id))
        notes = [
            self.anonymiser.clean(text.removeprefix("warning: "))
            for text in (line.partition("  ")[2] for line in logged.splitlines())
            if text.startswith(("warning: ", "✗ ")) and text != own_failure
        ]
        self.update(notes=tuple(dict.fromkeys((*self.trial.notes, *notes)))[:_MOST_NOTES])
