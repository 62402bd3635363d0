"""Sends the engine what is appended to files, from where its copies of them end."""

from __future__ import annotations

import os
from typing import Iterable

from ..protocol import Chunks, FollowItem

_CHUNK = 512 << 10


class Tail:
    """Follows the append-only files of a folder that the engine calls `label`. It has `copied` bytes of each."""

    def __init__(self, folder: str, label: str, copied: dict[str, int]) -> None:
        self.folder = folder
        self.is_behind = False  # Whether the latest `read` may have left something unsent.
        self._label = label
        self._sent = dict(copied)

    def read(self, names: Iterable[str]) -> Chunks[FollowItem]:
        """Yield the next chunk of each file that has grown. A file need not exist yet."""
        self.is_behind = False
        for name in names:
            offset = self._sent.get(name, 0)
            if data := _read_chunk(f"{self.folder}/{name}", offset):
                self._sent[name] = offset + len(data)
                self.is_behind |= len(data) == _CHUNK
                yield {"log": (self._label, name, offset)}, data


def _read_chunk(path: str, offset: int) -> bytes:
    try:
        if os.stat(path).st_size <= offset:
            return b""
        with open(path, "rb") as file:
            file.seek(offset)
            return file.read(_CHUNK)
    except FileNotFoundError:
        return b""
