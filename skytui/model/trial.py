"""A trial launch. Its texts name no secret, account, address or user, so that they can go into a bug report."""

from typing import Literal

from msgspec import Struct

# "warning": it works as far as the provider allows, or could not be seen. "skipped" also means that it does not apply.
Result = Literal["waiting", "running", "passed", "warning", "failed", "skipped"]
CHECKS = ("create", "ssh", "node", "timers", "upload", "port", "stop", "start", "autodown", "teardown", "leftovers")


class Check(Struct, frozen=True, kw_only=True):
    name: str
    result: Result = "waiting"
    detail: str = ""  # What it found, or what it is waiting for.
    started_at: float | None = None
    ended_at: float | None = None
    limit: float | None = None  # Seconds after which the present wait gives up.


class Trial(Struct, frozen=True, kw_only=True):
    cluster: str  # The name of its cluster, which also identifies the trial.
    infra: str
    machine: str = ""
    software: str  # The engine's version and platform.
    checks: tuple[Check, ...] = tuple(Check(name=name) for name in CHECKS)
    notes: tuple[str, ...] = ()  # The warnings and failed attempts of its operations.
    cost: float = 0.0  # USD, estimated from list prices.
    started_at: float
    ended_at: float | None = None
    cancelled: bool = False

    @property
    def failed(self) -> list[str]:
        return [check.name for check in self.checks if check.result == "failed"]

    @property
    def passed(self) -> bool:
        return bool(self.ended_at) and not (self.failed or self.cancelled)

    @property
    def current(self) -> Check | None:
        return next((check for check in self.checks if check.result == "running"), None)
