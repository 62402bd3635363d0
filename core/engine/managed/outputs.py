"""Downloads a managed job's named outputs."""

import asyncio
import os
import posixpath
from collections.abc import Awaitable, Callable, Sequence
from string import Template

from core.agent import transfer
from core.engine.managed import policy
from skytui.model.errors import BadInput, Failure
from skytui.model.managed import ManagedJob
from skytui.model.requests import CopyRequest
from skytui.task.mounts import REMOTE_WORKDIR


def check(outputs: Sequence[str]) -> None:
    names = [_name(path) for path in outputs]
    for path, name in zip(outputs, names, strict=True):
        if name in ("", "..", "~"):
            raise BadInput(f"The output '{path}' has no name.", fix="Name a file or a folder.")
        if names.count(name) > 1:
            raise BadInput(f"Two outputs are called {name}.", fix="Name the folder that holds them both.")


async def download(
    job: ManagedJob, outputs: Sequence[str], fetch: Callable[[CopyRequest], Awaitable[Failure | None]], *, final: bool
) -> tuple[list[str], bool]:
    """What went wrong, and whether all that exists was fetched. An earlier task of a pipeline may have made some."""
    assert job.output_folder and job.cluster
    notes, whole, variables = [], True, policy.variables(job)
    for path in (Template(each).safe_substitute(variables) for each in outputs):
        target = os.path.join(job.output_folder, _name(path))
        failure = await fetch(CopyRequest(cluster=job.cluster, upload=False, sources=(_on_node(path),), target=target))
        if failure and "does not exist on" not in failure.message:
            notes.append(f"the output {path} was not downloaded: {failure.message.removesuffix('.')}")
            whole = False
        elif failure and final and not os.path.lexists(target):
            notes.append(f"it made no output {path}")
        elif not failure and job.pool and await asyncio.to_thread(_is_older, target, job.attempts[0].started_at):
            notes.append(f"the output {path} is older than the job, so another job on that worker may have made it")
    return notes, whole


def _is_older(path: str, moment: float) -> bool:
    times = [entry.mtime_ns for entry in transfer.walk(path) if entry.kind == "file"]
    return bool(times) and max(times) < moment * 1e9


def _on_node(path: str) -> str:
    return posixpath.normpath(path if path.startswith(("/", "~")) else f"{REMOTE_WORKDIR}/{path}")


def _name(path: str) -> str:
    return posixpath.basename(_on_node(path))
