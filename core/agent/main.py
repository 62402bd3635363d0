"""The agent's roles. The engine runs a session from memory; the installed zipapp takes NODE and a role."""

from __future__ import annotations

import gc
import os
import sys

from . import daemon
from .base import processes
from .base.folder import NodeFolder, read_json
from .containers import shell
from .environment import stock_tools
from .jobs.rank import serve_on_worker
from .lifecycle import budget, expiry, preemption

_GC_THRESHOLD = 50_000  # A large workdir's listing is many objects, and no garbage.


def run_session(archive: bytes) -> None:
    from .session import Session

    gc.set_threshold(_GC_THRESHOLD)
    processes.take_own_name()
    Session(archive).serve()


def main() -> None:
    node_id, role, *arguments = sys.argv[1:]
    if role == "session":
        run_session(b"")
        return
    gc.set_threshold(_GC_THRESHOLD)
    processes.take_own_name()
    if role == "daemon":
        daemon.serve(NodeFolder(node_id))
    elif role == "boot":
        budget.allow_for_stop(NodeFolder(node_id))
        expiry.note_boot(NodeFolder(node_id))
        os.environ.update(read_json(NodeFolder(node_id).environment, {}))
        daemon.start(NodeFolder(node_id))
    elif role == "revive":
        os.environ.update(read_json(NodeFolder(node_id).environment, {}))
        daemon.revive(NodeFolder(node_id))
    elif role == preemption.ROLE:
        preemption.serve(NodeFolder(node_id))
    elif role == shell.ROLE:
        sys.exit(shell.serve(NodeFolder(node_id), *arguments))
    elif role == stock_tools.ROLE:
        from .environment.tool_downloads import Tools

        sys.exit(Tools(NodeFolder(node_id)).get(arguments[0], arguments[1:]))
    else:
        sys.exit(serve_on_worker(NodeFolder(node_id)))
