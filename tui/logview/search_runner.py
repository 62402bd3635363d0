"""Moves from match to match. Each search runs in a thread, and only the latest one counts."""

import asyncio
from collections.abc import Callable, Sequence

from textual.widget import Widget
from textual.worker import get_current_worker

from tui.logview.search import Hit, Needle, find
from tui.logview.viewport import Row, Viewport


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
