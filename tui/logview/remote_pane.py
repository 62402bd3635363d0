"""Shows a log of a remote engine, from a copy: at first of its end, and of all of it once the user wants more."""

import asyncio
from pathlib import Path
from typing import BinaryIO

from skytui import display
from skytui.background import from_thread
from skytui.client.remote.engine import RemoteEngine
from skytui.client.remote.log_copy import LogCopy
from tui.logview.pane import LogPane
from tui.logview.watch import BUSY_POLL


class RemotePane(LogPane):
    def __init__(self, remote: RemoteEngine) -> None:
        super().__init__()
        self._remote = remote
        self._source: Path | None = None
        self._copy: LogCopy | None = None
        self._whole: LogCopy | None = None  # The full copy, which replaces `_copy` once it has arrived.
        self._asked = (False, "")
        self._to_start = False
        self._is_due = False

    @property
    def source(self) -> Path | None:
        return self._source

    @property
    def location(self) -> str:
        return self._copy.origin if self._copy else ""

    def save(self, source: Path, target: BinaryIO) -> None:
        self._remote.save_log(source, target)

    def show(self, path: Path | None, *, live: bool, placeholder: str = "") -> None:
        if path != self._source:
            self._drop_copies()
            self._source, self._copy = path, self._new_copy(path, whole=False) if path else None
        self._asked = (live, placeholder)
        self._show_copy()

    def to_start(self) -> None:
        self._to_start = True
        super().to_start()

    def search(self, text: str) -> None:
        if text:
            self._fetch_the_rest()
        super().search(text)

    def _new_copy(self, path: Path, *, whole: bool) -> LogCopy:
        loop = asyncio.get_running_loop()

        def changed() -> None:
            if not self._is_due:
                self._is_due = True
                from_thread(loop, loop.call_later, BUSY_POLL, self.call_later, self._show_copy)

        return self._remote.copy_log(path, changed, whole=whole)

    def _fetch_the_rest(self) -> None:
        if self._source and self._copy and self._copy.skipped and not self._whole:
            self._whole = self._new_copy(self._source, whole=True)

    def _show_copy(self) -> None:
        self._is_due = False
        live, placeholder = self._asked
        if self._copy and self._whole and self._whole.behind == 0:
            self._show_whole(self._copy, self._whole)
        if copy := self._copy:
            placeholder = copy.error or ("Fetching the log…" if copy.behind is None else placeholder)
        super().show(copy.path if copy else None, live=live, placeholder=placeholder)

    def _show_whole(self, part: LogCopy, whole: LogCopy) -> None:
        """Switch to the full copy, keeping the position or finishing the user's jump or search."""
        needle = self._view.needle if self._view else None
        top = None if self.following or not self._rows else part.skipped + self._rows[0].line.start
        self._copy, self._whole = whole, None
        super().show(whole.path, live=self._asked[0])
        part.close()
        if self._view and top is not None and not needle:
            self._view.jump(0 if self._to_start and top == part.skipped else top)
        if needle:
            super().search(needle.text)

    def _remarks(self) -> list[str]:
        if self._rows and self._rows[0].line.start == 0 and not self.following:
            self._fetch_the_rest()
        if whole := self._whole:
            left = "" if whole.behind is None else f": {display.size(whole.behind)} to go"
            return [whole.error or f"fetching all of it{left}"]
        return [f"{display.size(self._copy.skipped)} more above"] if self._copy and self._copy.skipped else []

    def _drop_copies(self) -> None:
        for copy in filter(None, (self._copy, self._whole)):
            copy.close()
        self._copy, self._whole, self._to_start = None, None, False

    def on_unmount(self) -> None:
        self._drop_copies()
