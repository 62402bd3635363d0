"""The process that stays on each node: it records metrics and runs the timer and, on the head, the queue."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import subprocess
import threading
import time
import traceback

from .base import clock, processes
from .base.folder import NodeFolder, is_locked, read_json, remove_file, try_lock
from .buckets.attachments import Minder
from .host import lease, space
from .jobs import leftovers, scheduler
from .jobs.journal import Journal
from .lifecycle import backstop, preemption
from .lifecycle.autostop import IdleTimer
from .lifecycle.budget import BudgetTimer
from .lifecycle.expiry import WorkerTimer
from .metrics import recorder

_TICK = 1
_TAKEOVER_LIMIT = 10
# A shell starts the daemon again whenever a signal has ended it. Its command line names neither Python nor skytui,
# so that a job's `pkill -f` which matches the daemon does not match the shell too.
_SUPERVISE = 'while _PARENT=$$ sh "$_LAUNCHER" daemon; [ $? -gt 128 ]; do sleep 1; done'


def start(folder: NodeFolder, *, replace: bool = False) -> None:
    """Make sure that a daemon runs, unless the node has been stopped."""
    if os.path.exists(folder.halted) or (is_locked(folder.daemon_lock) and not replace):
        return
    _spawn(folder)


def revive(folder: NodeFolder) -> None:
    """Replace a daemon that was killed together with its shell, even while its timer was firing."""
    if not (_is_over(folder) or is_locked(folder.daemon_lock)):
        _spawn(folder)


def _is_over(folder: NodeFolder) -> bool:
    return bool(read_json(folder.halted, {}).get("done")) or not os.path.exists(folder.settings)


def _spawn(folder: NodeFolder) -> None:
    folder.ring()
    with open(folder.daemon_log, "ab") as log:
        subprocess.run(
            ["sh", "-c", 'sh -c "$0" &', _SUPERVISE],
            env={**os.environ, processes.NODE_MARK: folder.id, "_LAUNCHER": folder.launcher},
            cwd=folder.home,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
            check=True,
        )


def serve(folder: NodeFolder) -> None:
    # A shell starts background commands with these ignored, and jobs would inherit that.
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)
    supervisor = int(os.environ.pop("_PARENT", os.getppid()))
    os.environ.pop("_LAUNCHER", None)
    if _is_over(folder):
        return
    version = read_json(folder.version)
    deadline = time.monotonic() + _TAKEOVER_LIMIT
    while try_lock(folder.daemon_lock) is None:
        if time.monotonic() > deadline:
            return
        time.sleep(0.02)
    with contextlib.suppress(FileExistsError):
        os.mkfifo(folder.bell, 0o600)
    bell = os.open(folder.bell, os.O_RDWR)
    clock.keep(folder)
    _start_recorder(folder)
    if not os.path.exists(folder.halted):
        remove_file(folder.hooks_fired)  # Whatever they ran for, the node has come back from it.
    preemption.start(folder)
    journal = Journal(folder)
    is_head = read_json(folder.settings)["nodes"][0]["id"] == folder.id
    timers = (BudgetTimer(folder), IdleTimer(folder, journal) if is_head else WorkerTimer(folder))
    minder, space_keeper = Minder(folder), space.Keeper(folder)
    last_failure = ""
    while read_json(folder.version) == version and not _is_over(folder):
        try:
            space_keeper.tick()
            if _tick(folder, journal, timers):
                return
            minder.tick()
            if os.getppid() != supervisor and not os.path.exists(folder.halted):
                _spawn(folder)  # The new shell's daemon takes over from this one.
                return
        except Exception:
            if traceback.format_exc() != last_failure:
                last_failure = traceback.format_exc()
                with contextlib.suppress(OSError):
                    traceback.print_exc()
        if select.select([bell], [], [], _TICK)[0]:
            os.read(bell, 4096)


def _tick(folder: NodeFolder, journal: Journal, timers: tuple[BudgetTimer, IdleTimer | WorkerTimer]) -> bool:
    processes.reap()
    clock.keep(folder)
    lease.keep_fresh(folder)
    settings = read_json(folder.settings)
    journal.refresh()
    pulse = backstop.pulse(folder, busy=bool(journal.open))  # A job that starts below may delete what this reads.
    try:
        leftovers.sweep(folder)
        if journal.open:
            scheduler.start_jobs(folder, journal, settings)
    finally:
        fired = any(timer.tick(settings) for timer in timers)  # Even when the queue is stuck on a full disk.
        backstop.send(pulse)
    return fired


def _start_recorder(folder: NodeFolder) -> None:
    """In a process of its own, since the daemon forks and so must have no threads."""
    daemon_gone, _open_while_the_daemon_lives = os.pipe()

    def record() -> None:
        stop = threading.Event()
        arguments = (folder.metrics, folder.root, stop, lambda: clock.now(folder))
        threading.Thread(target=recorder.record, args=arguments, daemon=True).start()
        os.read(daemon_gone, 1)

    processes.fork(record, keep=[daemon_gone])
    os.close(daemon_gone)
