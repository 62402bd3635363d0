"""Sends a tree to the remote engine as a snapshot. Only contents that it lacks travel."""

import contextlib
import hashlib
import os
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import BinaryIO

import msgspec

from skytui import display
from skytui.client.remote.calls import Calls
from skytui.client.resuming import repeating
from skytui.files.entries import Entry, locate
from skytui.files.uploads import Listing
from skytui.home import Home
from skytui.model.errors import BadInput
from skytui.model.remote import Block, Item, Kept

_BATCH_BYTES, _BATCH_BLOCKS = 4 << 20, 2000
_ROUNDS = 3
_SETTLED_NS = 2 * 10**9  # A younger file may change again without its time changing.
_REPORT_EVERY = 5

_Digests = dict[bytes, tuple[int, int, str]]  # By path: size, time and SHA-256.


def send_tree(calls: Calls, home: Home, origin: str, listing: Callable[[], tuple[str, list[Entry]] | Listing]) -> str:
    """The path of its copy. `listing` gives the tree's real path and its entries."""
    for _ in range(_ROUNDS):
        root, entries = listing()[:2]
        try:
            described = _describe(home, root, entries)
            keep = partial(calls.call, "keep_tree", Kept, origin=origin, items=list(described.values()))
            kept = repeating(keep)
            if kept.missing:
                files = {item.content: entry for entry, item in described.items() if item.content in kept.missing}
                _send(calls, root, files, kept.missing)
                kept = repeating(keep)
        except FileNotFoundError:
            continue
        except OSError as error:
            fix = "Make it readable, or ignore it."
            raise BadInput(f"Cannot read {error.filename}: {error.strerror}.", fix=fix) from error
        if not kept.missing:
            return f"{calls.link.engine_home}/{kept.path}"
    raise BadInput(f"Files in {origin} keep changing while they are sent.", fix="List those in a .skyignore.")


def _describe(home: Home, root: str, entries: list[Entry]) -> dict[Entry, Item]:
    """Files that have not changed since the last time are not read again."""
    cache = home.cache / "digests" / hashlib.sha256(os.fsencode(root)).hexdigest()[:32]
    known: _Digests = {}
    with contextlib.suppress(OSError, msgspec.DecodeError):
        known = msgspec.msgpack.decode(cache.read_bytes(), type=_Digests)
    described, settled, now = {}, _Digests(), time.time_ns()
    for entry in entries:
        path, content = os.fsencode(entry.path), ""
        if entry.kind == "file":
            size, mtime_ns, digest = known.get(path, (-1, 0, ""))
            if (size, mtime_ns) != (entry.size, entry.mtime_ns):
                digest = _digest(locate(root, entry.path), entry.size)
            if now - entry.mtime_ns > _SETTLED_NS:
                settled[path] = (entry.size, entry.mtime_ns, digest)
            content = f"{digest}-{entry.mode:o}"
        described[entry] = Item(path, entry.kind, entry.mode, os.fsencode(entry.link), content)
    if settled != known:
        with contextlib.suppress(OSError):
            home.create()
            cache.parent.mkdir(parents=True, exist_ok=True)
            cache.write_bytes(msgspec.msgpack.encode(settled))
    return described


def _digest(path: str, size: int) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        for _, data, _ in _parts(file, 0, size):
            digest.update(data)
    return digest.hexdigest()


def _parts(file: BinaryIO, offset: int, size: int) -> Iterator[tuple[int, bytes, bool]]:
    """Up to the size that was listed, so that a file that is growing can be sent."""
    file.seek(offset := min(offset, size))
    last = False
    while not last:
        data = file.read(min(_BATCH_BYTES, size - offset))
        last = not data or offset + len(data) >= size
        yield offset, data, last
        offset += len(data)


def _send(calls: Calls, root: str, files: Mapping[str, Entry], arrived: Mapping[str, int]) -> None:
    total = sum(entry.size - arrived[content] for content, entry in files.items())
    done, reported_at = 0, 0.0
    for batch in _batches(root, files, arrived):
        if total > _BATCH_BYTES and time.monotonic() - reported_at > _REPORT_EVERY:
            reported_at = time.monotonic()
            calls.link.notify(f"Sending {root} to {calls.link.host}: {display.size(done)} of {display.size(total)}")
        repeating(partial(calls.call, "keep_blocks", type(None), blocks=batch))
        done += sum(len(block.data) for block in batch)


def _batches(root: str, files: Mapping[str, Entry], arrived: Mapping[str, int]) -> Iterator[list[Block]]:
    batch, size = list[Block](), 0
    for content, entry in files.items():
        with open(locate(root, entry.path), "rb") as file:
            for offset, data, last in _parts(file, arrived[content], entry.size):
                batch.append(Block(content, offset, data, last))
                size += len(data)
                if size >= _BATCH_BYTES or len(batch) >= _BATCH_BLOCKS:
                    yield batch
                    batch, size = [], 0
    if batch:
        yield batch
