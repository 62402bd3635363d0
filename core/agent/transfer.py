"""Moves file trees as batches of entries with their bytes. Both ends of a transfer use it."""

from __future__ import annotations

import contextlib
import os
import stat
import zlib
from typing import Any, Iterable, Iterator, NamedTuple

BATCH_BYTES = 2 << 20
BATCH_ENTRIES = 2000
_FIRST_READ = 64 << 10  # Making room for a whole batch costs more than reading a small file.
_PARTIAL = f".skytui-part-{os.uname().nodename[:64]}"  # Hosts that share a home receive the same file at once.


class Entry(NamedTuple):
    path: str  # Relative to the root of the transfer. Empty for a root that is itself a file.
    kind: str  # "file", "dir" or "link"
    size: int
    mtime_ns: int
    mode: int
    link: str


class Batch(NamedTuple):
    pieces: list[list[Any]]  # Each is [entry, offset in the file, length, whether it is the file's last].
    compressed: bool
    data: bytes


def describe(path: str, relative: str) -> Entry | None:
    """None for sockets, pipes and devices, which are not copied."""
    status = os.lstat(path)
    mode = stat.S_IMODE(status.st_mode) & 0o777
    if stat.S_ISREG(status.st_mode):
        return Entry(relative, "file", status.st_size, status.st_mtime_ns, mode, "")
    if stat.S_ISDIR(status.st_mode):
        return Entry(relative, "dir", 0, 0, mode, "")
    if stat.S_ISLNK(status.st_mode):
        return Entry(relative, "link", 0, 0, 0, os.readlink(path))
    return None


def locate(root: str, relative: str) -> str:
    return f"{root}/{relative}" if relative else root


def walk(root: str, relative: str = "") -> Iterator[Entry]:
    """Everything under `root`, parents first, starting with the root."""
    entry = describe(locate(root, relative), relative)
    if entry:
        yield entry
        if entry.kind == "dir":
            for name in sorted(os.listdir(locate(root, relative))):
                yield from walk(root, f"{relative}/{name}" if relative else name)


def pack(root: str, entries: Iterable[Entry]) -> Iterator[Batch]:
    pieces: list[list[Any]] = []
    data = bytearray()
    for entry in entries:
        for offset, block, last in _blocks(root, entry):
            pieces.append([entry, offset, len(block), last])
            data += block
            if len(data) >= BATCH_BYTES or len(pieces) >= BATCH_ENTRIES:
                yield _batch(pieces, bytes(data))
                pieces, data = [], bytearray()
    if pieces:
        yield _batch(pieces, bytes(data))


def _blocks(root: str, entry: Entry) -> Iterator[tuple[int, bytes, bool]]:
    if entry.kind != "file":
        yield 0, b"", True
        return
    # Editors' temporary files come and go between the listing and now.
    with contextlib.suppress(FileNotFoundError), open(locate(root, entry.path), "rb") as file:
        offset, last = 0, False
        while not last:
            block = file.read(_FIRST_READ)
            if len(block) == _FIRST_READ:
                block += file.read(BATCH_BYTES - _FIRST_READ)
            last = len(block) < BATCH_BYTES or offset + len(block) > entry.size
            yield offset, block, last
            offset += len(block)


def _batch(pieces: list[list[Any]], data: bytes) -> Batch:
    sample = data[len(data) // 2 :][:32768]
    if len(zlib.compress(sample, 1)) < len(sample) / 2:
        return Batch(pieces, True, zlib.compress(data, 1))
    return Batch(pieces, False, data)


def unpack(root: str, batch: Batch) -> Iterator[Entry]:
    """Write a batch, and yield each entry once it is whole. A file is replaced only then, and in one step."""
    data = memoryview(zlib.decompress(batch.data) if batch.compressed else batch.data)
    checked = {""}
    for fields, offset, length, last in batch.pieces:
        entry = Entry(*fields)
        _check_inside(root, entry.path, checked)
        path = locate(root, entry.path)
        if entry.kind == "dir":
            _make_folder(path, entry)
        elif entry.kind == "link":
            os.symlink(entry.link, _fresh_partial(path))
            os.replace(_partial(path), path)
        else:
            _write(path, entry, offset, data[:length], last)
            data = data[length:]
        if last:
            yield entry


def abandon(root: str, batch: Batch) -> None:
    """Remove the file that `batch` left unfinished, if it did."""
    fields, _, _, last = batch.pieces[-1]
    if not last:
        with contextlib.suppress(OSError):
            _fresh_partial(locate(root, Entry(*fields).path))


def _check_inside(root: str, relative: str, checked: set[str]) -> None:
    """The other end chooses the names, and must not be able to write outside the root."""
    if relative and {"", ".", ".."} & set(relative.split("/")):
        raise ValueError(f"The path {relative!r} leaves the target folder.")
    parent = relative.rpartition("/")[0]
    if parent not in checked:
        _check_inside(root, parent, checked)
        if os.path.islink(locate(root, parent)):
            raise ValueError(f"The path {relative!r} leads through a link.")
        checked.add(parent)


def _make_folder(path: str, entry: Entry) -> None:
    if entry.path and os.path.islink(path):
        os.unlink(path)
    if not os.path.isdir(path):
        os.mkdir(path, entry.mode | 0o700)


def _write(path: str, entry: Entry, offset: int, block: memoryview, last: bool) -> None:
    partial = _partial(path) if offset else _fresh_partial(path)
    try:
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600), "wb") as file:
            file.seek(offset)
            file.write(block)
        if last:
            os.chmod(partial, entry.mode & 0o777)
            os.utime(partial, ns=(entry.mtime_ns, entry.mtime_ns))
            os.replace(partial, path)
    except OSError as error:
        _fresh_partial(path)
        raise OSError(error.errno, error.strerror, path) from None


def _partial(path: str) -> str:
    folder, name = os.path.split(path)
    return f"{folder}/{_PARTIAL}-{zlib.crc32(os.fsencode(name)):x}"


def _fresh_partial(path: str) -> str:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(_partial(path))
    return _partial(path)
