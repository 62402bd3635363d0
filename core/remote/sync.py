"""Sends files to a node and fetches them from it."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from secrets import token_hex
from typing import Any, NamedTuple

from core.agent.methods import Methods
from core.remote.channel import Channel, OnItem
from skytui.model.errors import BadInput, NodeError
from skytui.trees import sending
from skytui.trees.receiving import Damaged, Drafts, Receiver

OnProgress = Callable[[int, int], None]  # It is given the bytes done, and those in all.
Request = Callable[[OnItem[Any]], Awaitable[None]]
_BATCHES_IN_FLIGHT = 3


class Copied(NamedTuple):
    files: int
    size: int


async def send(
    pieces: Iterator[sending.Piece], send_batch: Callable[[bytes], Awaitable[None]], on_sent: Callable[[int], None]
) -> None:
    """Call `send_batch` with each batch. `on_sent` is given the bytes that have arrived so far."""
    done, batches = 0, sending.pack(pieces)
    in_flight: list[asyncio.Task[None]] = []

    async def deliver(batch: sending.Batch) -> None:
        nonlocal done
        await send_batch(batch.encoded)
        done += batch.size
        on_sent(done)

    try:
        try:
            while batch := await asyncio.to_thread(next, batches, None):
                in_flight.append(asyncio.create_task(deliver(batch)))
                if len(in_flight) >= _BATCHES_IN_FLIGHT:
                    await in_flight.pop(0)
        except sending.Changed:
            await asyncio.gather(*in_flight)
            raise
        await asyncio.gather(*in_flight)
    except OSError as error:
        message = f"Cannot read {error.filename}: {error.strerror}."
        raise BadInput(message, fix="Make it readable, or ignore it.") from error
    finally:
        for task in in_flight:
            task.cancel()
        await asyncio.gather(*in_flight, return_exceptions=True)


async def put(
    channel: Channel, node: str, pieces: Iterator[sending.Piece], target: str, on_sent: Callable[[int], None]
) -> None:
    token = token_hex(8)
    await channel.call(node, Methods.begin_put, token=token, root=target)
    try:
        await send(pieces, lambda data: channel.call(node, Methods.put, token=token, data=data), on_sent)
    except BaseException:
        channel.tell(node, Methods.end_put, token=token, whole=False)
        raise
    await channel.call(node, Methods.end_put, token=token, whole=True)


async def fetch(
    channel: Channel, node: str, source: str, target: str, show: OnProgress, *, token: str = "", settle: float = 0
) -> Copied:
    """Copy `source` here once its files are `settle` seconds old. A retry with the same `token` removes leftovers."""
    request = partial(channel.stream, node, Methods.get, root=source, settle=settle)
    return await receive(channel, request, target, show, token)


async def receive(channel: Channel, request: Request, target: str, on_progress: OnProgress, token: str) -> Copied:
    """Make a `request` that streams a tree, and write that tree at `target`."""
    done = 0

    def store(item: dict[str, Any], data: bytes) -> None:
        nonlocal done
        receiver.take(data)
        done += item["size"]
        on_progress(min(done, item["total"]), item["total"])

    try:
        with contextlib.closing(Receiver(target, Drafts(token or token_hex(6)))) as receiver:
            await request(store)
            await asyncio.to_thread(receiver.finish)
    except OSError as error:
        message = f"Cannot write {error.filename or target}: {error.strerror}."
        raise BadInput(message, fix="Choose another target.") from error
    except Damaged as error:
        raise NodeError(f"Files from {channel.label} were refused. {error}") from error
    return Copied(len(receiver.files), sum(receiver.files.values()))
