"""Helpers for calls to a store: running a few at a time, and sending a file as a request's body."""

import os
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import TypeVar

from core.remote.concurrency import each

T = TypeVar("T")
_AT_ONCE = 8
_PIECE = 1 << 20


async def in_parallel(work: Callable[[T], Awaitable[object]], items: Iterable[T]) -> None:
    queue = iter(items)

    async def worker() -> None:
        for item in queue:
            await work(item)

    await each(worker() for _ in range(_AT_ONCE))


class FileBody:
    """A file that is read again for each try of a request."""

    def __init__(self, path: str) -> None:
        self._path, self._size = path, os.path.getsize(path)

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[bytes]:
        with open(self._path, "rb") as file:
            for done in range(0, self._size, _PIECE):
                yield file.read(min(_PIECE, self._size - done))
