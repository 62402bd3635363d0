"""Runs a task's hooks before its node stops, ends or is taken away. Of those events, only the first counts."""

from __future__ import annotations

import contextlib
import os
import select
import subprocess
import threading
import time
from typing import Any, Iterator

from . import processes
from .container import Container
from .container_scripts import ContainerScript, new_script
from .folder import NodeFolder, is_locked, locked, read_json, write_json
from .hook_logs import HookLog, HookLogReader
from .scripts import Script

_GRACE = 5


def are_running(folder: NodeFolder) -> bool:
    return is_locked(folder.hooks_lock)


def run(folder: NodeFolder, event: str, first: dict[str, Any] | None = None) -> list[str]:
    """Returns what went wrong, which never keeps the node from ending. If some are running, it waits for those."""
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
        for number, hook in enumerate(due, 1):
            if read_json(folder.hooks) != setting:  # They have been called off.
                break
            failure = _run_one(folder, hook, {**given["variables"], "SKYPILOT_HOOK_EVENT": event}, log)
            if failure:
                failures.append(f"{event} hook {number} {failure}")
                log.say(failures[-1])
        log.close()
    return failures


def run_and_report(folder: NodeFolder, event: str) -> Iterator[tuple[Any, bytes]]:
    """They go on if the engine leaves."""
    failures: list[str] = []
    running = threading.Thread(target=lambda: failures.extend(run(folder, event)))
    running.start()
    logs = HookLogReader(folder)
    while running.is_alive():
        running.join(0.1)
        yield from logs.news()
    yield from logs.news()
    yield from (({"failure": failure}, b"") for failure in failures)


def _run_one(folder: NodeFolder, hook: dict[str, Any], variables: dict[str, str], log: HookLog) -> str:
    name = f"hook-{os.urandom(4).hex()}"
    marks = {processes.NODE_MARK: folder.id, processes.JOB_MARK: f"{folder.id}/{name}/"}
    deadline = time.monotonic() + hook["timeout"]
    try:
        script = new_script(folder, f"{name}/hook.sh", variables, marks)
        script.write(hook["run"])
        code = _see_through(script, True, deadline, log)
        if code is not None and not script.began():  # ~/.bashrc does not return.
            code = _see_through(script, False, deadline, log)
    except (OSError, ValueError) as error:
        return f"could not be started: {error}"
    if code is None:
        _end(folder, f"{processes.JOB_MARK}={marks[processes.JOB_MARK]}")
        return f"was ended after its timeout of {hook['timeout']:g} s"
    return f"exited with code {code}" if code else ""


def _see_through(script: Script | ContainerScript, bashrc: bool, deadline: float, log: HookLog) -> int | None:
    """Its exit code, or None at the deadline."""
    reading, writing = os.pipe()
    with open(reading, "rb", buffering=0) as output:
        try:
            shell = script.start(writing, bashrc=bashrc)
        finally:
            os.close(writing)
        until = deadline
        while time.monotonic() < until:
            if select.select([output], [], [], 0.1)[0]:
                data = output.read(1 << 16)
                if not data:
                    break
                log.write(data)
            if shell.poll() is not None:
                until = min(until, time.monotonic() + 0.5)  # What it left in the background may keep the pipe open.
        with contextlib.suppress(subprocess.TimeoutExpired):
            return shell.wait(max(0, deadline - time.monotonic()))
    return None


def _end(folder: NodeFolder, mark: str) -> None:
    def members() -> set[int]:
        table = processes.table()
        return processes.family(table, mark) - processes.keepers(table)

    container = Container.of(folder)
    ending = processes.Ending(_GRACE, container.signal if container else None)
    give_up = time.monotonic() + 2 * _GRACE
    while not ending.advance(members()) and time.monotonic() < give_up:
        time.sleep(0.05)
