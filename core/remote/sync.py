"""Sends files to a node and fetches them from it."""

import asyncio
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from core.agent import mounts, transfer
from core.agent.transfer import Batch, Entry
from core.remote.channel import Channel
from skytui.model.errors import BadInput, NodeError

OnProgress = Callable[[int, int], None]  # Bytes done, and in all.
_BATCHES_IN_FLIGHT = 3


class Synced(NamedTuple):
    files: int
    size: int
    removed: int


async def sync(
    channel: Channel, node: str, source: str, entries: Sequence[Entry], target: str, on_progress: OnProgress
) -> Synced:
    """Make `target` hold the entries. Only what has changed is sent, and only what we once sent is deleted."""
    plan = await channel.call(node, "plan_sync", target=target, entries=entries)
    for index, digest in plan["foreign"]:
        if await asyncio.to_thread(mounts.digest, transfer.locate(source, entries[index].path)) != digest:
            raise NodeError(
                f"{channel.label}: {transfer.locate(plan['root'], entries[index].path)} exists, "
                "and skytui did not put it there.",
                fix="Move it away, or mount at another path.",
            )
    already_there = {index for index, _ in plan["foreign"]}
    wanted = [entries[index] for index in plan["wanted"] if index not in already_there]
    await send(channel, node, "sync", source, wanted, plan["root"], on_progress)
    return Synced(sum(entry.kind != "dir" for entry in wanted), sum(entry.size for entry in wanted), plan["removed"])


async def send(
    channel: Channel, node: str, method: str, source: str, entries: Sequence[Entry], root: str, on_progress: OnProgress
) -> None:
    total, done = sum(entry.size for entry in entries), 0
    batches = transfer.pack(source, entries)
    in_flight: list[asyncio.Task[None]] = []

    async def deliver(batch: Batch) -> None:
        nonlocal done
        await channel.call(node, method, root=root, pieces=batch.pieces, compressed=batch.compressed, data=batch.data)
        done += _size(batch)
        on_progress(done, total)

    try:
        while entries and (batch := await asyncio.to_thread(next, batches, None)):
            in_flight.append(asyncio.create_task(deliver(batch)))
            if len(in_flight) >= _BATCHES_IN_FLIGHT:
                await in_flight.pop(0)
        while in_flight:
            await in_flight.pop(0)
    except OSError as error:
        raise BadInput(
            f"Cannot read {error.filename}: {error.strerror}.", fix="Make it readable, or ignore it."
        ) from error
    finally:
        for task in in_flight:
            task.cancel()
        await asyncio.gather(*in_flight, return_exceptions=True)


async def fetch(channel: Channel, node: str, source: str, target: str, on_progress: OnProgress) -> Synced:
    files = done = 0
    latest: Batch | None = None

    def store(item: dict[str, Any], data: bytes) -> None:
        nonlocal files, done, latest
        batch = Batch(item["pieces"], item["compressed"], data)
        if any(Entry(*fields).kind == "link" and not Entry(*fields).path for fields, *_ in batch.pieces):
            raise ValueError("The source itself came as a link.")  # What follows would be written through it.
        files += sum(entry.kind != "dir" for entry in transfer.unpack(target, batch))
        latest = batch
        done += _size(batch)
        on_progress(done, item["total"])

    try:
        os.makedirs(os.path.dirname(target), exist_ok=True)
        await channel.call(node, "get", on_item=store, root=source)
    except OSError as error:
        message = f"Cannot write {error.filename or target}: {error.strerror}."
        raise BadInput(message, fix="Choose another target.") from error
    except ValueError as error:
        raise NodeError(f"{channel.label} sent files that were refused. {error}") from error
    finally:
        if latest:
            transfer.abandon(target, latest)
    return Synced(files, done, 0)


def _size(batch: Batch) -> int:
    return sum(length for _, _, length, _ in batch.pieces)
