"""Holds a running trial: its checks, the orders that it has placed, and the operations that it waits for."""

import contextlib
import logging
import re
import socket
import time
from collections.abc import Callable, Iterator
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from core.engine.context import EngineContext
from core.engine.operations.runner import Runner
from core.engine.state.records import Placement
from core.provision.base.tags import slug
from core.provision.capabilities import HasHosts
from core.provision.contract import ProviderContext
from core.provision.registry import provider_for
from skytui import display
from skytui.config.node_pools import load_node_pools
from skytui.model.cluster import Cluster
from skytui.model.errors import BadInput, EngineError, SkytuiError
from skytui.model.infra import Check, Result, Trial
from skytui.model.operation import Operation
from skytui.model.requests import Caller
from skytui.sanitise import one_line

log = logging.getLogger(__name__)
_MOST_NOTES = 8
# Providers' errors also quote names that no record of ours has.
_PATTERNS = {
    r"\b[a-z][a-z0-9+]*://[^\s'\"]*[^\s'\".,)]": "<url>",
    r"\barn:[^\s'\"]*[^\s'\".,)]": "<arn>",
    r"[\w.+-]+@[\w.-]*\w": "<user>",
    r"\b(?:projects|users|organizations|folders)[/ ](?:\d+|(?<=/)[\w.:-]*\w)": "<account>",
    r"\b(?:tenant|project|serviceaccount|\w*useraccount)-[a-z]\d\d\w+": "<account>",
    r"(?<![\d.])\d{1,3}(?:\.\d{1,3}){3}(?!\.?\d)|\bip(?:-\d{1,3}){4}\b": "<address>",
    r"(?<![\w:])(?=[\da-f:]*::|(?:[\da-f]+:){7})[\da-f:]{3,}(?![\w:])": "<address>",
    r"\b(?:[\w-]+\.)+(?:com|net|org|edu|gov|io|ai|dev|cloud|internal|local|lan)\b": "<address>",
    r"/(?:home|Users)/[^/\s'\"]+": "~",
    r"\b\d{10,}\b|\b[A-Z\d]{20}\b|\b[a-z]+-[\da-f]{8,}\b|(?=[\w+=-]*\d)[\w+=-]{32,}": "<id>",
}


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


class Anonymiser:
    """Takes secrets, accounts, addresses and user names out of the texts of a trial's report."""

    def __init__(self) -> None:
        self._words: dict[str, str] = {}

    def learn(self, label: str, *words: str | None) -> None:
        for word in filter(None, words):
            if not re.fullmatch(r"\d{1,5}|true|false", word, re.IGNORECASE):  # Hiding these would garble sentences.
                self._words.setdefault(word, label)

    def learn_caller(self, context: ProviderContext) -> None:
        caller = context.caller
        self.learn("~/.skytui", str(context.home.root))
        self.learn("~", caller.home.rstrip("/"))
        self.learn("<user>", caller.user, slug(caller.user))
        self.learn("<address>", socket.gethostname())
        self.learn("<id>", context.home_id)
        self.learn("<hidden>", *(value for name, value in caller.variables.items() if "REGION" not in name))
        with contextlib.suppress(BadInput):
            for hosts in load_node_pools(context.home, caller).values():
                for host in hosts:
                    self.learn("<address>", host.address)
                    self.learn("<user>", host.user, host.pool_user)

    def learn_account(self, account: str) -> None:
        """Hide an account. A Kubernetes account is NAMESPACE@SERVER, and its namespace is hidden too."""
        self.learn("<account>", account, account.partition("@")[0] if "@" in account else "")

    def learn_placement(self, placement: Placement) -> None:
        if placement.order:
            self.learn("<name>", placement.order.name)
        if placement.access:
            self.learn_account(placement.access.account)
        for machine in placement.machines:
            self.learn("<id>", machine.provider_id)
            self.learn("<address>", machine.ssh.host, machine.internal_address, machine.label)
            self.learn("<user>", machine.ssh.user)

    def clean(self, text: str) -> str:
        text = one_line(text.replace("\n", " "))
        for word in sorted(self._words, key=len, reverse=True):  # Whole paths and keys go before their parts.
            if "/" in word or len(word) > 20:
                text = text.replace(word, self._words[word])
        for pattern, label in _PATTERNS.items():
            text = re.sub(pattern, label, text)
        for word in sorted(self._words, key=len, reverse=True):
            text = re.sub(rf"(?<![^\W_]|<){re.escape(word)}(?![^\W_])", self._words[word], text)
        return text
