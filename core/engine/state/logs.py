"""Writes and follows the home's append-only files. All of it goes through the spool, so a full disk loses nothing."""

import asyncio
from collections.abc import AsyncIterator, Hashable
from pathlib import Path

from core.engine.state.feed import Feed
from core.store import log_files
from core.store.spool import Spool
from skytui.model.errors import NodeError
from skytui.model.job import LogChunk


class Logs:
    def __init__(self, spool: Spool, feed: Feed) -> None:
        self._spool = spool
        self._feed = feed

    def append(self, path: Path, data: bytes) -> None:
        self._spool.append(path, data)
        self._feed.touch(path)

    def mirror(self, path: Path, offset: int, data: bytes) -> None:
        """Add the bytes that a node's file has at `offset` to its copy here, skipping those that the copy has."""
        overlap = self._spool.size(path) - offset
        if overlap < 0:
            raise NodeError(f"The copy of {path} has shrunk, and is fetched again.")
        self.append(path, data[overlap:])

    def text(self, path: Path) -> str:
        return self._spool.read(path, 0, size=-1).decode(errors="replace")

    async def start_of_last(self, lines: int, path: Path) -> int:
        """Return the offset of the last `lines` lines. No lines means the whole file."""
        return await asyncio.to_thread(log_files.tail_offset, path, lines) if lines else 0

    async def tail(
        self, path: Path, offset: int, *records: Hashable, limit: int = log_files.CHUNK
    ) -> AsyncIterator[LogChunk]:
        """Yield the file's chunks from `offset` on, until the caller stops. A `limit` of -1 reads all there is.

        A chunk, which may be empty, also comes at once and whenever one of the feed's `records` changes. Nothing runs
        between a read and its yield, so a record that the caller then looks at is no newer than the chunk.
        """
        with self._feed.listen(path, *records) as changed:
            while True:
                changed.clear()
                data = self._spool.read(path, offset, limit)
                yield (chunk := LogChunk(offset=offset, data=data, size=self._spool.size(path)))
                offset = chunk.end
                if chunk.is_latest:
                    await changed.wait()
