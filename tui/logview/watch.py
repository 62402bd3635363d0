"""Notices when a live log grows, at next to no cost while it does not."""

import asyncio
from collections.abc import Callable

from tui.logview.alarm import WriteAlarm
from tui.logview.lines import LogFile

# Seconds between looks at a live file: while it is quiet, while it grows, and while it grows too fast to read.
QUIET_POLL, BUSY_POLL, FLOOD_POLL = 0.025, 0.05, 0.25
ALARM_POLL = 2.0  # While it is quiet and an alarm is set, which some network filesystems never ring.


class FileWatch:
    def __init__(self, watched: Callable[[], LogFile | None], changed: Callable[[int], bool]) -> None:
        """It stops when there is no `watched` file. `changed(old_size)` returns whether a reader could keep up."""
        self.sleeping = False  # Until the alarm rings.
        self._watched, self._changed = watched, changed
        self._next_look: asyncio.TimerHandle | None = None
        self._alarm = WriteAlarm(self._wake)

    def look_in(self, seconds: float) -> None:
        if self._next_look is None:
            # Not a Textual timer, which costs several times as much.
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
        alarm_is_set = self._alarm.set(file.path)  # First, so that no write falls between the two.
        file.refresh()
        if (file.size, file.error) == (size, error):
            self.sleeping = alarm_is_set
            self.look_in(ALARM_POLL if alarm_is_set else QUIET_POLL)
        else:
            self.look_in(BUSY_POLL if self._changed(size) else FLOOD_POLL)

    def _wake(self) -> None:
        if self.sleeping:
            self._look()
