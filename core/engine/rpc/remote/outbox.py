"""Holds what has been downloaded for a client on another machine, until it is fetched. All of this blocks."""

import contextlib
import os
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import islice

from core.agent.base.deletion import delete_tree
from skytui.home import Home
from skytui.model.errors import BadInput
from skytui.model.remote import Waiting
from skytui.trees import sending
from skytui.trees.entries import Entry, child, locate, walk


class Outbox:
    def __init__(self, home: Home, token: str, target: str) -> None:
        if not re.fullmatch(r"[0-9a-f]{32}", token) or not target.startswith("/") or ".." in target.split("/"):
            raise BadInput("There is no such download.")
        self._top = str(home.outbox / token)
        self._root = f"{self._top}{target}".rstrip("/")

    def state(self, being_written: Iterable[str]) -> Waiting:
        """`being_written` are the paths that any open work may still download to."""
        inside = [path[len(self._root) :] for path in being_written if f"{path}/".startswith(f"{self._root}/")]
        names = {path.strip("/").partition("/")[0] for path in inside}
        return Waiting(is_known=bool(names) or os.path.exists(self._top), unfinished=tuple(sorted(names)))

    def batches(self, leave: Collection[str], skip: int, offset: int) -> Iterator[sending.Batch]:
        """Start at `offset` in the entry after the first `skip`. `leave` are the names that are still being written."""
        return sending.pack(self._pieces(islice(self._entries(leave), skip, None), offset))

    def empty(self, leave: Collection[str]) -> None:
        for path in [locate(self._root, name) for name in self._names(leave)] if leave else [self._top]:
            delete_tree(path, set())

    def _names(self, leave: Collection[str]) -> list[str]:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            return sorted(set(os.listdir(self._root)) - set(leave))
        return []

    def _entries(self, leave: Collection[str]) -> Iterator[Entry]:
        names = self._names(leave)
        if names or not leave:
            yield from islice(walk(self._root), 1)
        for name in names:
            for entry in walk(locate(self._root, name)):
                yield entry._replace(path=child(name, entry.path).rstrip("/"))

    def _pieces(self, entries: Iterable[Entry], offset: int) -> Iterator[sending.Piece]:
        for entry in entries:
            if entry.kind == "file":
                with open(locate(self._root, entry.path), "rb", buffering=0) as file:
                    yield from sending.read_file(file, entry, offset)
            else:
                yield sending.Piece(entry)
            offset = 0
