"""Runs a task's hooks before its node stops, ends or is taken away. Of those events, only the first counts."""

from __future__ import annotations

import contextlib
import math
import os
import select
import signal
import threading
import time
from typing import Any, Callable

from ..base import clock, processes
from ..base.folder import NodeFolder, is_locked, locked, read_json, write_json
from ..base.tail import Tail
from ..containers.scripts import ContainerScript, new_script
from ..environment.scripts import Script
from ..host import space
from ..jobs import leftovers
from ..protocol import Chunks
from . import hook_logs
from .hook_logs import HookLog

_GRACE = 5
_LEAST_GRACE = 1
_LEAST_TIME = 2  # Hooks that begin late, as after a reboot, get this many seconds even beyond the budget.


def are_running(folder: NodeFolder) -> bool:
    return is_locked(folder.hooks_lock)


def longest(folder: NodeFolder, event: str) -> float:
    """Return how long the hooks may take when a timer ends the cluster."""
    autostop, hooks = read_json(folder.autostop), read_json(folder.hooks, {}).get("hooks", ())
    its_own = autostop["hook_timeout"] if autostop and autostop["hook"] else 0
    return float(its_own + sum(hook["timeout"] for hook in hooks if event in hook["events"]))


def run(folder: NodeFolder, event: str, first: dict[str, Any] | None = None) -> list[str]:
    """Run an event's hooks, or wait for those that are running. Return their failures, which never stop a shutdown."""
    setting = read_json(folder.hooks)
    if not (setting or first):
        return []
    given = setting or {"hooks": [], "variables": {}, "masked": []}
    due = [*([first] if first else []), *(hook for hook in given["hooks"] if event in hook["events"])]
    failures = []
    with contextlib.suppress(OSError), locked(folder.hooks_lock):
        if os.path.exists(folder.hooks_fired):
            return []
        with contextlib.suppress(OSError):
            write_json(folder.hooks_fired, event)
        if not due:
            return []
        log = HookLog(folder, event, given["masked"])
        earliest_end = time.monotonic() + _LEAST_TIME
        for number, hook in enumerate(due, 1):
            if read_json(folder.hooks) != setting:  # The hooks have been cancelled.
                break
            variables = {**given["variables"], "SKYPILOT_HOOK_EVENT": event}
            if failure := _run_one(folder, hook, variables, log, earliest_end):
                failures.append(f"{event} hook {number} {failure}")
                log.say(failures[-1])
        log.close()
    return failures


def run_and_report(folder: NodeFolder, event: str, copied: dict[str, int]) -> Chunks[Any]:
    """Run an event's hooks, and yield their output and failures. They go on if the engine disconnects."""
    failures: list[str] = []
    running = threading.Thread(target=lambda: failures.extend(run(folder, event)))
    running.start()
    logs = Tail(folder.hook_logs, hook_logs.LABEL, copied)
    while running.is_alive():
        running.join(0.1)
        yield from hook_logs.read_all(logs)
    yield from hook_logs.read_all(logs)
    yield from (({"failure": failure}, b"") for failure in failures)


def _run_one(
    folder: NodeFolder, hook: dict[str, Any], variables: dict[str, str], log: HookLog, earliest_end: float
) -> str:
    name = f"hook-{os.urandom(4).hex()}"
    marks = {processes.NODE_MARK: folder.id, processes.JOB_MARK: f"{folder.id}/{name}/"}
    timeout_at = time.monotonic() + hook["timeout"]

    def time_left() -> float:
        return min(timeout_at - time.monotonic(), _budget_left(folder, earliest_end))

    if _budget_left(folder, earliest_end) <= 0:
        return "was not run, since the budget had run out"
    script = None
    try:
        space.free_for_job(folder)
        script = new_script(folder, f"{name}/hook.sh", variables, marks)
        script.write(hook["run"])
        code = _run_script(script, True, time_left, log)
        if code is not None and not script.began():  # ~/.bashrc does not return.
            code = _run_script(script, False, time_left, log)
    except (OSError, ValueError) as error:
        return f"could not be started: {error}"
    finally:
        if script:
            script.withdraw()
    if code is None or code in (-signal.SIGKILL, 128 + signal.SIGKILL):  # Its parent may have been killed alone.
        grace = max(_LEAST_GRACE, min(_GRACE, _budget_left(folder, earliest_end)))
        timed_out = time.monotonic() >= timeout_at
        leftovers.end_marked(folder, leftovers.job_mark(folder, name), grace)
        if code is None:
            return f"was ended after its timeout of {hook['timeout']:g} s" if timed_out else "was ended by the budget"
    return f"exited with code {code if code > 0 else 128 - code}" if code else ""


def _budget_left(folder: NodeFolder, earliest_end: float) -> float:
    """Return the seconds that the budget leaves for hooks. It is read each time, since the user may raise it."""
    budget = read_json(folder.budget)
    return max(float(budget["deadline"]) - clock.now(folder), earliest_end - time.monotonic()) if budget else math.inf


def _run_script(
    script: Script | ContainerScript, bashrc: bool, time_left: Callable[[], float], log: HookLog
) -> int | None:
    """Run a script, and return its exit code, or None if its time ran out."""
    reading, writing = os.pipe()
    with open(reading, "rb", buffering=0) as output:
        try:
            shell = script.start(writing, bashrc=bashrc)
        finally:
            os.close(writing)
        until = math.inf
        while time.monotonic() < until and time_left() > 0:
            if select.select([output], [], [], 0.1)[0]:
                data = output.read(1 << 16)
                if not data:
                    break
                log.write(data)
            if shell.poll() is not None:
                until = min(until, time.monotonic() + 0.5)  # What it left in the background may keep the pipe open.
        while shell.poll() is None and time_left() > 0:
            time.sleep(0.02)
    return shell.poll()
