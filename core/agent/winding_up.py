"""What nodes do by themselves once the idle timer has fired, or the budget has run out."""

from __future__ import annotations

from typing import Any

from . import bucket_flush, expiry, hooks, peers, shutdown
from .folder import NodeFolder, read_json


def end_cluster(folder: NodeFolder, settings: dict[str, Any], reason: str, down: bool, ending: str | None) -> None:
    """On the head. Only rented machines have an `ending`."""
    autostop, workers = read_json(folder.autostop), settings["nodes"][1:]
    its_own = None
    if autostop and autostop["hook"]:
        its_own = {"run": autostop["hook"], "timeout": autostop["hook_timeout"], "masked": autostop.get("masked", [])}
    hooks.run(folder, "down" if down else "stop", first=its_own)
    shutdown.end_jobs(folder, reason)
    if bucket_flush.writable(folder):  # The head's end may be the end of them all.
        peers.ask_all(folder, workers, "flush_buckets", limit=None)
    if ending is None:
        peers.ask_all(folder, workers, "remove" if down else "halt", reason=reason)
    else:
        peers.ask_all(folder, workers, "expire", reason=reason, down=down, script=ending)
    end_node(folder, reason, down, ending)


def end_node(folder: NodeFolder, reason: str, down: bool, ending: str | None) -> None:
    if ending is not None:
        expiry.expire(folder, reason, down, ending)
    elif down:
        shutdown.remove(folder, reason, keep_uncollected=True)
    else:
        shutdown.halt(folder, reason)
