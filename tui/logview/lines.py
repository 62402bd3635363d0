"""Finds the lines around a byte offset, reading no more of the file than it has to."""

import codecs
import os
from collections import deque
from pathlib import Path
from typing import NamedTuple

from skytui import display
from skytui.sanitise import RESET, coloured

SHOWN_BYTES = 16 * 1024  # At most this much of one line is shown.
# A line is cut after each aligned stretch of this size without a newline, so no step ever scans further.
LONGEST_LINE = 16 * 1024 * 1024

_FIRST_BLOCK, _LARGEST_BLOCK = 512, 1024 * 1024
_DIM = f"{RESET}\x1b[2m"
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


class Line(NamedTuple):
    start: int
    end: int  # Where the next one starts.


class LogFile:
    """A file that may not exist yet, as it was at the last `refresh()`. Use it from one thread."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.size = 0
        self.error = ""
        self._descriptor: int | None = None
        self._long_lines: deque[Line] = deque(maxlen=128)  # A cache, which saves scanning them again.

    def refresh(self) -> None:
        try:
            if self._descriptor is None:
                self._descriptor = os.open(self.path, os.O_RDONLY)
            size = os.fstat(self._descriptor).st_size
        except OSError as error:
            self.error = "" if isinstance(error, FileNotFoundError) else f"Cannot read {self.path}: {error.strerror}."
            return
        if size < self.size:
            self._long_lines.clear()
        self.size, self.error = size, ""

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def read(self, start: int, end: int) -> bytes:
        try:
            return b"" if self._descriptor is None else os.pread(self._descriptor, max(0, end - start), start)
        except OSError:
            return b""

    def line_at(self, offset: int) -> Line:
        """Return the line that holds the byte at `offset`."""
        known = next((line for line in self._long_lines if line.start <= offset < line.end), None)
        start = known.start if known else self._start_of(offset)
        known = known or next((line for line in self._long_lines if line.start == start), None)
        line = Line(start, self._end_of(start, max(offset, known.end - 1) if known else offset))
        if line != known and line.end - line.start > SHOWN_BYTES:
            if known:
                self._long_lines.remove(known)
            self._long_lines.append(line)
        return line

    def text(self, line: Line, around: int | None = None) -> str:
        """Return a line's sanitised text. Of a very long line, that is its start or the part `around` an offset."""
        start, end = line
        if end - start <= SHOWN_BYTES:
            return _decode(self.read(start, end))
        tail = self.read(end - SHOWN_BYTES, end)
        if b"\r" in tail.rstrip(b"\r\n"):  # A progress bar, of which only the last state matters.
            return _decode(tail[tail.index(b"\r") :])
        if around is not None and around - start > SHOWN_BYTES // 2:
            start = around - 20
        stop = min(end, start + SHOWN_BYTES)
        before = f"{_DIM}… {display.size(start - line.start)} before … {RESET}" if start > line.start else ""
        after = f"{_DIM} … {display.size(end - stop)} more" if stop < end else ""
        return before + _decode(self.read(start, stop).lstrip(_CONTINUATION_BYTES)) + after

    def _start_of(self, offset: int) -> int:
        cut = offset // LONGEST_LINE * LONGEST_LINE
        floor, block = max(0, cut - LONGEST_LINE), _FIRST_BLOCK
        while offset > floor:
            start = max(floor, offset - block)
            if (found := self.read(start, offset).rfind(b"\n")) >= 0:
                return start + found + 1
            offset, block = start, min(block * 8, _LARGEST_BLOCK)
            # A progress bar that has grown: the rest of it has been scanned before.
            if known := next((line for line in self._long_lines if line.start <= offset < line.end - 1), None):
                return known.start if known.start > cut - LONGEST_LINE else cut
        return cut

    def _end_of(self, start: int, offset: int) -> int:
        ceiling, block = min(self.size, (-(-start // LONGEST_LINE) + 1) * LONGEST_LINE), _FIRST_BLOCK
        while offset < ceiling:
            end = min(ceiling, offset + block)
            if (found := self.read(offset, end).find(b"\n")) >= 0:
                return offset + found + 1
            offset, block = end, min(block * 8, _LARGEST_BLOCK)
        return ceiling


def _decode(data: bytes) -> str:
    # The decoding is not final, since the rest of the last character may not have been written yet.
    return coloured(codecs.utf_8_decode(data, "replace", False)[0].removesuffix("\n"))
