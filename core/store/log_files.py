"""Reads log files, which only ever grow and may not exist yet."""

import contextlib
from pathlib import Path

CHUNK = 256 << 10


def size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0


def read(path: Path, offset: int, size: int = CHUNK) -> bytes:
    with contextlib.suppress(FileNotFoundError), path.open("rb") as log:
        log.seek(offset)
        return log.read(size)
    return b""


def tail_offset(path: Path, lines: int) -> int:
    """Return the offset at which the last `lines` lines start."""
    end = size(path) - 1  # The newline that ends the last line starts none.
    while end > 0:
        start = max(0, end - CHUNK)
        pieces = read(path, start, end - start).rsplit(b"\n", lines)
        if len(pieces) > lines:
            return start + len(pieces[0]) + 1
        lines -= len(pieces) - 1
        end = start
    return 0
