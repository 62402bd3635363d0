"""Notices when a live log grows, at next to no cost while it does not."""

import asyncio
import contextlib
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tui.logview.lines import LogFile

_IN_MODIFY, _IN_ONESHOT = 0x2, 0x8000_0000


class WriteNotifier:
    """Uses inotify. It may also ring for nothing."""

    def __init__(self, ring: Callable[[], None]) -> None:
        self._ring = ring
        self._libc: Any = None
        self._descriptor = self._watch = -1

    def set(self, path: Path) -> bool:
        """Ring once, at the next write. False if it cannot: no such file, not Linux, or the user's limit is used up."""
        if self._libc is None and sys.platform == "linux":
            self._open()
        if self._descriptor < 0:
            return False
        watch: int = self._libc.inotify_add_watch(self._descriptor, os.fsencode(path), _IN_MODIFY | _IN_ONESHOT)
        if self._watch not in (watch, -1):
            self._libc.inotify_rm_watch(self._descriptor, self._watch)
        self._watch = watch
        return watch >= 0

    def close(self) -> None:
        if self._descriptor >= 0:
            asyncio.get_running_loop().remove_reader(self._descriptor)
            os.close(self._descriptor)
            self._descriptor = -1

    def _open(self) -> None:
        with contextlib.suppress(ImportError, OSError):  # Python can be built without ctypes.
            import ctypes

            self._libc = ctypes.CDLL(None)
            self._descriptor = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        if self._descriptor >= 0:
            asyncio.get_running_loop().add_reader(self._descriptor, self._read)

    def _read(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.read(self._descriptor, 4096)
        self._ring()


# Seconds between looks at a live file: while it is quiet, while it grows, and while it grows too fast to read.
QUIET_POLL, BUSY_POLL, FLOOD_POLL = 0.025, 0.05, 0.25
ALARM_POLL = 2.0  # The poll interval under inotify, which some network filesystems never trigger.


class FileWatch:
    def __init__(self, watched: Callable[[], LogFile | None], changed: Callable[[int], bool]) -> None:
        """Watch until `watched` returns None. `changed(old_size)` returns whether a reader could keep up."""
        self.sleeping = False  # It is waiting for inotify.
        self._watched, self._changed = watched, changed
        self._next_look: asyncio.TimerHandle | None = None
        self._alarm = WriteNotifier(self._wake)

    def look_in(self, seconds: float) -> None:
        if self._next_look is None:
            # A Textual timer would cost several times as much.
            self._next_look = asyncio.get_running_loop().call_later(seconds, self._look)

    def stop(self) -> None:
        if self._next_look:
            self._next_look.cancel()
        self._next_look, self.sleeping = None, False

    def close(self) -> None:
        self.stop()
        self._alarm.close()

    def _look(self) -> None:
        self.stop()
        if not (file := self._watched()):
            return
        size, error = file.size, file.error
        alarm_is_set = self._alarm.set(file.path)  # This comes before the refresh, so that no write is missed.
        file.refresh()
        if (file.size, file.error) == (size, error):
            self.sleeping = alarm_is_set
            self.look_in(ALARM_POLL if alarm_is_set else QUIET_POLL)
        else:
            self.look_in(BUSY_POLL if self._changed(size) else FLOOD_POLL)

    def _wake(self) -> None:
        if self.sleeping:
            self._look()
