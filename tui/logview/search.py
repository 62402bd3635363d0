"""Searches a whole log for the text that the user would see, in constant memory."""

import asyncio
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from textual.widget import Widget
from textual.worker import get_current_worker

from skytui.sanitise import COLOUR, plain
from tui.logview.lines import Line, LogFile
from tui.logview.viewport import Row, Viewport

BLOCK = 256 * 1024  # Small enough that the thread that draws never waits long for the interpreter.
_OVERLAP = 1024  # Blocks share this much, so that no match falls between two.


class Needle:
    """A literal search text. Case matters only if it has a capital letter."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._any_case = text == text.lower()
        self.pattern = re.compile(re.escape(text), re.IGNORECASE if self._any_case else 0)

    def is_in(self, text: str) -> bool:
        return self.text in (text.lower() if self._any_case else text)


class Hit(NamedTuple):
    line_start: int
    offset: int  # Near enough to choose which part of a very long line to show.
    wrapped: bool  # Whether the search went round the end of the log.


def find(path: Path, needle: Needle, origin: int, backwards: bool, cancelled: Callable[[], bool]) -> Hit | None:
    """Return the nearest matching line after `origin`, which starts a line, or before it. This blocks."""
    file = LogFile(path)
    try:
        file.refresh()
        stretches = [(0, origin), (origin, file.size)] if backwards else [(origin, file.size), (0, origin)]
        for lap, (low, high) in enumerate(stretches):
            starts = range(low, high, BLOCK)
            for start in reversed(starts) if backwards else starts:
                if cancelled():
                    return None
                for offset in _candidates(file, needle, start, min(high, start + BLOCK + _OVERLAP), backwards):
                    line = file.line_at(offset)
                    if _shows(file, line, offset, needle):
                        return Hit(line.start, offset, wrapped=lap > 0)
        return None
    finally:
        file.close()


def _candidates(file: LogFile, needle: Needle, start: int, end: int, backwards: bool) -> Iterator[int]:
    """Return an offset in each line of a block that holds the text, whether or not it was drawn over later."""
    text = file.read(start, end).decode(errors="surrogateescape")
    if not needle.is_in(_without_colours(text)):
        return
    offsets = []
    for piece in text.split("\n"):
        if needle.is_in(_without_colours(piece)):
            match = needle.pattern.search(piece)
            offsets.append(start + _length(piece[: match.start()] if match else ""))
        start += _length(piece) + 1
    yield from reversed(offsets) if backwards else offsets


def _shows(file: LogFile, line: Line, offset: int, needle: Needle) -> bool:
    return needle.is_in(plain(file.text(line, offset)))


def _without_colours(text: str) -> str:
    return COLOUR.sub("", text) if "\x1b" in text else text


def _length(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="surrogateescape"))


class SearchRunner:
    def __init__(self, owner: Widget, moved: Callable[[], None]) -> None:
        self.note = ""  # How the latest search is going.
        self._owner, self._moved = owner, moved
        self._number = 0

    def begin(self, view: Viewport, shown: Sequence[Row], text: str) -> None:
        """Search from the end when following, and otherwise from the view. An empty text clears the search."""
        self.forget()
        view.needle = Needle(text) if text else None
        if not text:
            view.hit = None
        elif view.following or not shown:
            self._find(view, view.file.size, backwards=True)
        else:  # Start at the present match, if any, so that typing more of the text stays on it.
            self._find(view, next(filter(view.has_hit, shown), shown[0]).line.start, backwards=False)

    def step(self, view: Viewport, shown: Sequence[Row], *, backwards: bool) -> None:
        """Go to the next match from the present one if that is in view, or else from the far edge of the view."""
        if current := next(filter(view.has_hit, shown), None):
            self._find(view, current.line.start if backwards else current.line.end, backwards=backwards)
        elif shown:
            self._find(view, shown[-1].line.end if backwards else shown[0].line.start, backwards=backwards)

    def forget(self) -> None:
        self._number += 1
        self.note = ""

    def _find(self, view: Viewport, origin: int, *, backwards: bool) -> None:
        if not (needle := view.needle):
            return
        self.forget()
        path, number, loop = view.file.path, self._number, asyncio.get_running_loop()

        def work() -> None:
            worker = get_current_worker()
            hit = find(path, needle, origin, backwards, lambda: worker.is_cancelled or number != self._number)
            if not worker.is_cancelled:
                loop.call_soon_threadsafe(self._owner.call_later, self._found, view, number, hit)

        self.note = "searching…"
        self._owner.run_worker(work, group="search", thread=True, exit_on_error=False)

    def _found(self, view: Viewport, number: int, hit: Hit | None) -> None:
        if number != self._number:
            return
        self.note = "no match" if hit is None else "wrapped round" if hit.wrapped else ""
        view.hit = None
        if hit:
            view.file.refresh()
            view.reveal(hit)
        self._moved()
