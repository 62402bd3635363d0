"""Times a Textual app from outside, by what it writes to a real pseudo-terminal."""

import contextlib
import ctypes
import re
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.figures import Skipped
from tests.support.pseudo_terminal import PseudoTerminal
from tests.support.sandbox import Sandbox

COLUMNS, ROWS = 160, 50
ESCAPE = "\x1b"

# Like most terminals, we say that we can synchronise output. Textual then marks the end of each frame.
_CAN_YOU_SYNCHRONISE, _WE_CAN, _FRAME_END = "\x1b[?2026$p", "\x1b[?2026;2$y", "\x1b[?2026l"


class Driver(PseudoTerminal):
    def __init__(self, box: Sandbox, command: list[str] | None = None) -> None:
        super().__init__(command or box.command(), box.env | {"COLORTERM": "truecolor"}, box.project, COLUMNS, ROWS)

    def first_frame(self, text: str) -> float:
        """Milliseconds from the start of the process until `text` is drawn."""
        self.wait_for(text)
        return 1000 * (time.perf_counter() - self.started_at)

    def ready(self, text: str) -> None:
        self.wait_for(_CAN_YOU_SYNCHRONISE)
        self.send(_WE_CAN)
        self.wait_for(text)
        self.rest(1.5)

    def press(self, keys: str, text: str = "") -> float:
        """Milliseconds from the key press to the end of the first frame that draws `text`."""
        since, start = len(self.output), time.perf_counter()
        self.send(keys)
        self.wait_for(text, since)
        self.wait_for(_FRAME_END, self.output.find(text.encode(), since))
        return 1000 * (time.perf_counter() - start)

    def type(self, *keys: str) -> None:
        """Untimed, and slowly enough that Escape is not read as Alt."""
        for key in keys:
            self.send(key)
            self.rest(0.4)

    def rest(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            assert self.read(left) != b"", f"the program ended:\n{self.screen}"


def megabytes(pid: int, field: str = "VmRSS") -> float:
    """Resident memory, or with VmHWM its peak."""
    [line] = [line for line in _proc(pid, "status").splitlines() if line.startswith(field)]
    return int(line.split()[1]) / 1024


def shared_megabytes(pid: int) -> float:
    """PSS: resident memory, with each page divided among the processes that share it. 0 for one that has ended."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return sum(int(size) for size in re.findall(r"(?m)^Pss: +(\d+)", _proc(pid, "smaps_rollup"))) / 1024
    return 0


def cpu_seconds(pid: int) -> float:
    """Of all its threads, by the process's own clock, since /proc counts only hundredths."""
    _proc(pid, "stat")
    clock = ctypes.c_int()
    assert ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)) == 0
    return time.clock_gettime(clock.value)


def idle_share(pid: int, rest: Callable[[float], None], seconds: float) -> float:
    """Its CPU time while `rest` passes the time, in per cent of a core."""
    before = cpu_seconds(pid)
    rest(seconds)
    return 100 * (cpu_seconds(pid) - before) / seconds


def _proc(pid: int, name: str) -> str:
    if not Path("/proc/self").exists():
        raise Skipped("it reads /proc")
    return Path(f"/proc/{pid}/{name}").read_text()
