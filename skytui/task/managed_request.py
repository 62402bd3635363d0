"""Turns a loaded task file into the request for a managed job."""

import re

from skytui.model.errors import BadInput
from skytui.model.managed import ManagedRequest
from skytui.task.load import Loaded


def managed_request(loaded: Loaded, priority: str | None = None) -> ManagedRequest:
    """Return the request. `priority` is the flag's text, which unlike other resource flags applies to pipelines."""
    group = loaded.group if len(loaded.tasks) > 1 else None
    if group and group.execution == "parallel":
        raise BadInput(
            "This is a job group (`execution: parallel`), and skytui cannot yet start tasks together and let them "
            "find each other.",
            fix="Submit each task by itself, or remove `execution` to run them in order.",
        )
    if any(task.pool and not task.run for task in loaded.tasks):
        raise BadInput("This is a pool's file, with nothing to run.", fix="`skytui jobs pool apply` makes the pool.")
    if not all(task.run or task.setup for task in loaded.tasks):
        raise BadInput("There is nothing to run.", fix="Give a command, or a file whose tasks each have `run`.")
    name = group.name if group else None
    return ManagedRequest(
        tasks=loaded.tasks, name=name, priority=read_priority(priority), task_file=loaded.path, origin=loaded.origin
    )


def read_priority(text: str | None) -> int | None:
    if not text:
        return None
    if text.lower() == "none":
        return 0
    if not re.fullmatch(r"[-+]?[0-9]{1,4}", text) or abs(int(text)) > 1000:
        raise BadInput(f"{text!r} is not a priority.", fix="Give a whole number from -1000 to 1000.")
    return int(text)
