"""Sends a tree to the remote engine as a snapshot. Only contents that it lacks travel."""

import time
from collections.abc import Mapping
from functools import partial
from typing import cast

from msgspec.structs import replace

from skytui import display
from skytui.client.remote.calls import Calls
from skytui.client.retrying import repeating
from skytui.files import scan
from skytui.home import Home
from skytui.model.errors import BadInput
from skytui.model.job import Snapshot
from skytui.trees import sending, store

_REPORT_EVERY = 5
_Missing = cast(type[dict[str, int] | None], dict[str, int] | None)


def send_tree(calls: Calls, home: Home, source: str, *, whole: bool = False) -> Snapshot:
    def offer(found: scan.Scan, manifest: bytes) -> dict[str, int] | None:
        asked = {"origin": source, "tree": found.snapshot.tree, "manifest": manifest}
        return repeating(partial(calls.call, "offer_tree", _Missing, **asked))

    def keep(found: scan.Scan) -> None:
        missing = offer(found, b"")
        if missing is None:
            missing = offer(found, found.manifest)
        if missing:
            _send(calls, found, missing)

    try:
        return replace(scan.record(source, home, calls.caller(), keep, whole=whole), root="")
    except OSError as error:
        fix = "Make it readable, or ignore it."
        raise BadInput(f"Cannot read {error.filename}: {error.strerror}.", fix=fix) from error


def _send(calls: Calls, found: scan.Scan, missing: Mapping[str, int]) -> None:
    total = sum(
        {item.content: item.size - missing[item.content] for item in found.items if item.content in missing}.values()
    )
    done, reported_at = 0, 0.0
    for batch in sending.pack(store.read_missing(found.items, missing, found.path_of)):
        if total > 2 * sending.BATCH_BYTES and time.monotonic() - reported_at > _REPORT_EVERY:
            reported_at = time.monotonic()
            amount = f"{display.size(done)} of {display.size(total)}"
            calls.link.notify(f"Sending {found.snapshot.root} to {calls.link.host}: {amount}")
        repeating(partial(calls.call, "receive_contents", type(None), batch=batch.encoded))
        done += batch.size
