"""Moves files: a task's workdir and mounts to its nodes, and whatever `cp` names."""

import asyncio
import functools
import os
import posixpath

from core.agent import transfer
from core.engine.operations import timers
from core.engine.operations.run import Run
from core.remote import git_workdir, sync
from core.remote.channel import Channel
from core.remote.concurrency import each
from skytui import display
from skytui.files import uploads
from skytui.model.errors import BadInput
from skytui.model.requests import CopyRequest
from skytui.model.task import GitWorkdir
from skytui.task.mounts import REMOTE_WORKDIR


async def sync_task(run: Run) -> None:
    task = run.request.task
    if isinstance(task.workdir, GitWorkdir):
        credentials = run.secrets.git_credentials if run.secrets else {}
        limit = run.context.settings.provision.git_timeout
        run.waiting(f"fetching {task.workdir.url}", limit)
        cache = run.bench.home.cache / "git"
        async with git_workdir.checkout(task.workdir, cache, run.arguments.caller, credentials, limit) as folder:
            await _sync(run, uploads.Upload("workdir", str(folder), REMOTE_WORKDIR))
    for upload in uploads.uploads(task, mounts=not run.arguments.skip_mounts):
        await _sync(run, upload)
    if task.file_mounts and not run.arguments.skip_mounts:
        await each(run.ask(rank, "link_mounts") for rank in range(run.cluster.num_nodes))


async def _sync(run: Run, upload: uploads.Upload) -> None:
    run.progress(f"{upload.label}: listing files")
    source, listed = (await asyncio.to_thread(uploads.listing, upload.source, run.bench.home))[:2]
    entries = list(map(transfer.Entry._make, listed))
    amounts: dict[int, tuple[int, int]] = {}

    async def sync_node(rank: int) -> sync.Synced:
        def on_progress(done: int, total: int) -> None:
            amounts[rank] = (done, total)
            _show(run, upload.label, *map(sum, zip(*amounts.values(), strict=True)))

        return await run.on_node(
            rank, lambda channel, node: sync.sync(channel, node, source, entries, upload.target, on_progress)
        )

    most = max(await each(map(sync_node, range(run.cluster.num_nodes))))
    removed = f", {most.removed} removed" if most.removed else ""
    run.note(
        f"{upload.label}: {_counted(most)} sent{removed}" if most.files or removed else f"{upload.label}: up to date"
    )


async def copy(run: Run) -> None:
    request = run.arguments.copy
    assert request
    with run.step("copy"):
        run.require_up()
        work = _upload if request.upload else _download
        async with timers.holding(run):
            for source in request.sources:
                copied, target = await run.on_node(request.rank, functools.partial(work, run, request, source))
                run.note(f"{source} -> {target}: {_counted(copied)}")


async def _upload(run: Run, request: CopyRequest, source: str, channel: Channel, node: str) -> tuple[sync.Synced, str]:
    place = await channel.call(node, "locate", path=request.target)
    target = _destination(request, source, place["path"])
    root = os.path.realpath(uploads.local_path(source, run.arguments.caller))
    try:
        entries = await asyncio.to_thread(lambda: list(transfer.walk(root)))
    except OSError as error:
        raise BadInput(f"Cannot read {error.filename}: {error.strerror}.") from error
    await sync.send(channel, node, "put", root, entries, target, functools.partial(_show, run, source))
    return sync.Synced(sum(entry.kind != "dir" for entry in entries), sum(entry.size for entry in entries), 0), target


async def _download(
    run: Run, request: CopyRequest, source: str, channel: Channel, node: str
) -> tuple[sync.Synced, str]:
    place = await channel.call(node, "locate", path=source)
    if not place["exists"]:
        raise BadInput(
            f"{place['path']} does not exist on {run.cluster.name}.",
            fix="Relative paths start at the node's home; jobs run in ~/sky_workdir.",
        )
    local = uploads.local_path(request.target, run.arguments.caller)
    target = _destination(request, source, local)
    return await sync.fetch(channel, node, place["path"], target, functools.partial(_show, run, source)), target


def _destination(request: CopyRequest, source: str, target: str) -> str:
    """Not by looking at the target, which an earlier try may have created: admission has marked a folder."""
    name = posixpath.basename(source.rstrip("/"))
    into = request.target.endswith("/") or len(request.sources) > 1
    return f"{target}/{name}" if into and name not in ("", ".", "..", "~") else target


def _show(run: Run, label: str, done: int, total: int) -> None:
    run.progress(f"{label}: {display.size(done)} of {display.size(total)}")


def _counted(synced: sync.Synced) -> str:
    return f"{synced.files:,} file{'' if synced.files == 1 else 's'} ({display.size(synced.size)})"
