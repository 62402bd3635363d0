"""Uploads a named bucket's local sources. It sends only what has changed, and deletes nothing."""

import asyncio
import hashlib
import os
import tempfile
from pathlib import Path
from typing import NamedTuple

from core.engine.operations.run import Run
from core.provision.stores.batches import in_parallel
from core.provision.stores.contract import Handle, Stored
from core.provision.stores.locations import Location
from skytui import display
from skytui.files import uploads
from skytui.files.entries import Entry
from skytui.home import Home
from skytui.model.errors import BadInput
from skytui.model.managed import ManagedJob
from skytui.model.task import Bucket

_COMPARED_UP_TO = 8 << 20  # Larger files go by their size and date.


class _File(NamedTuple):
    key: str
    path: str
    entry: Entry


async def fill(run: Run, bucket: Bucket, location: Location, handle: Handle) -> None:
    if not uploads.local_sources(bucket):
        return
    records, uri = run.bench.buckets, location.root
    custody, job = records.custody.get(uri), records.open_jobs.get(run.cluster.managed_job or 0)
    filling = job and f"{_first_of_batch(job)} {hashlib.sha256(repr(bucket.source).encode()).hexdigest()[:12]}"
    if custody and filling in custody.fillings:  # The jobs may have changed these objects since.
        return
    run.progress(f"{uri}: listing files")
    scratch = tempfile.TemporaryDirectory()
    try:
        files, links, left_out = await asyncio.to_thread(_files, bucket, run.bench.home, scratch.name)
        stored = await handle.objects()
        if run.arguments.keep_objects:
            files = [file for file in files if file.key not in stored]
        changed = await asyncio.to_thread(lambda: [file for file in files if _differs(file, stored.get(file.key))])
        await _send(run, uri, handle, changed)
    except OSError as error:
        raise BadInput(f"Cannot read {error.filename}: {error.strerror}.") from error
    finally:
        scratch.cleanup()
    if left_out:
        run.note(f"warning: {uri}: {uploads.left_out_note(left_out)}")
    if links:
        others = f" and {len(links) - 1} more" if links[1:] else ""
        run.note(f"warning: a bucket cannot hold links, so {uri} lacks {links[0]}{others}")
    if custody and filling:
        batches = set(map(_first_of_batch, records.open_jobs.values()))
        still_open = (each for each in custody.fillings if int(each.split()[0]) in batches)
        records.update(uri, {"fillings": (*still_open, filling)})


def _first_of_batch(job: ManagedJob) -> int:
    return job.id - job.rank


async def _send(run: Run, uri: str, handle: Handle, files: list[_File]) -> None:
    total, done = sum(file.entry.size for file in files), 0

    async def send(file: _File) -> None:
        nonlocal done
        run.progress(f"{uri}: {display.size(done)} of {display.size(total)}")
        await handle.upload(file.key, file.path)
        done += file.entry.size

    await in_parallel(send, files)
    sent = f"{len(files):,} file{'s' * (len(files) != 1)} ({display.size(total)}) sent"
    run.note(f"{uri}: {sent if files else 'up to date'}")


def _files(bucket: Bucket, home: Home, scratch: str) -> tuple[list[_File], list[str], list[str]]:
    """One folder's contents go to the top. Several sources each keep their name."""
    files, links, left_out = list[_File](), [], []
    for source in uploads.local_sources(bucket):
        root, entries, replaced, omitted = uploads.listing(source, home)
        left_out += omitted
        keeps_name = isinstance(bucket.source, tuple) or not os.path.isdir(root)
        for entry in entries:
            key = f"{os.path.basename(source) * keeps_name}/{entry.path}".strip("/")
            if key != key.encode(errors="replace").decode():
                raise BadInput(
                    f"The name of {source}/{entry.path} is not UTF-8, as an object's must be.", fix="Rename it."
                )
            if entry.path in replaced:  # A store's client sends only from a file.
                (copy := Path(scratch, str(len(files)))).write_bytes(replaced[entry.path])
                files.append(_File(key, str(copy), entry))
            elif entry.kind == "file":
                files.append(_File(key, f"{root}/{entry.path}".rstrip("/"), entry))
            elif entry.kind == "link":
                links.append(key)
    return files, links, left_out


def _differs(file: _File, stored: Stored | None) -> bool:
    if stored is None or stored.size != file.entry.size:
        return True
    if stored.md5 and stored.size <= _COMPARED_UP_TO:
        with open(file.path, "rb") as content:
            return hashlib.md5(content.read(), usedforsecurity=False).hexdigest() != stored.md5
    return file.entry.mtime_ns // 10**9 > stored.modified
