"""Ends the nodes once the idle timer has fired, or the budget has run out."""

from __future__ import annotations

from ..base import peers
from ..base.folder import NodeFolder, read_json
from ..buckets import flush
from ..protocol import NodeSettings, WorkerMethods
from . import backstop, expiry, hooks, shutdown, unsaved_results

_RESULTS = ["outputs", "any files"]


def end_cluster(folder: NodeFolder, settings: NodeSettings, reason: str, down: bool, ending: str | None) -> None:
    """End all nodes, from the head. Only rented machines have an `ending` script."""
    backstop.send(backstop.heartbeat(folder, shutting_down=True))
    autostop, workers = read_json(folder.autostop), settings["nodes"][1:]
    its_own = None
    if autostop and autostop["hook"]:
        its_own = {"run": autostop["hook"], "timeout": autostop["hook_timeout"]}
    may_stop_instead = down and unsaved_results.is_armed(folder) and unsaved_results.can_stop(folder)
    if may_stop_instead:  # If this is cut short, the engine must not take the cluster for deleted.
        shutdown.mark_halted(folder, reason, down=False)
    hooks.run(folder, "down" if down else "stop", first=its_own)
    shutdown.end_jobs(folder, reason)
    if flush.writable(folder):  # Ending the head may end all the machines.
        peers.ask_all(folder, workers, None, WorkerMethods.flush_buckets)
    if unsaved_results.is_armed(folder):
        unsaved_results.await_download(folder, workers)
    if may_stop_instead:
        flush.wait_for_all(folder)
        down = not unsaved_results.on_cluster(folder, workers, _RESULTS, if_silent=True)
    if ending is None:
        method = WorkerMethods.remove if down else WorkerMethods.halt
        peers.ask_all(folder, workers, peers.TIMEOUT, method, reason=reason)
    else:
        peers.ask_all(folder, workers, peers.TIMEOUT, WorkerMethods.expire, reason=reason, down=down, script=ending)
    _end(folder, reason, down, ending)


def end_node(folder: NodeFolder, reason: str, down: bool, ending: str | None) -> None:
    """End a worker whose head has not done so."""
    backstop.send(backstop.heartbeat(folder, shutting_down=True))
    if down and unsaved_results.can_stop(folder):
        flush.wait_for_all(folder)
        down = not unsaved_results.on_node(folder, _RESULTS, [])
    _end(folder, reason, down, ending)


def _end(folder: NodeFolder, reason: str, down: bool, ending: str | None) -> None:
    if ending is not None:
        expiry.expire(folder, reason, down, ending)
    elif down:
        shutdown.remove(folder, reason, keep_uncollected=True)
    else:
        shutdown.halt(folder, reason)
