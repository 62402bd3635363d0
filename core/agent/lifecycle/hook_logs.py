"""Writes and reads the output of hooks: a file for each event, named TIME-EVENT-RANK.log."""

from __future__ import annotations

import contextlib
import os
import time
from typing import Any

from ..base.folder import NodeFolder, read_json, remove_file
from ..base.masking import Masker
from ..base.tail import Tail
from ..protocol import Chunks

LABEL = "hooks"  # The engine knows their folder by this, and a job's folder by the job's id.
LAST_LINE = b"skytui: the hooks have ended\n"
_LIMIT = 8 << 20
_KEPT = 3  # An engine copied the older ones when it started the cluster again.


class HookLog:
    """On a full disk the log stays empty, and the hooks run all the same."""

    def __init__(self, folder: NodeFolder, event: str, masked: list[str]) -> None:
        rank = [node["id"] for node in read_json(folder.settings)["nodes"]].index(folder.id)
        self._path = f"{folder.hook_logs}/{time.time_ns()}-{event}-{rank}.log"
        self._masker = Masker(masked)
        self._written = 0
        self._mid_line = False
        with contextlib.suppress(OSError):
            os.makedirs(folder.hook_logs, exist_ok=True)
            for name in sorted(os.listdir(folder.hook_logs))[:-_KEPT]:
                remove_file(f"{folder.hook_logs}/{name}")

    def write(self, data: bytes) -> None:
        if self._written < _LIMIT:
            self._written += len(data)
            self._append(self._masker.feed(data))
            if self._written >= _LIMIT:
                self.say("further output is dropped")

    def say(self, text: str) -> None:
        self._add_line(f"skytui: {text}\n".encode(errors="replace"))

    def close(self) -> None:
        self._add_line(LAST_LINE)

    def _add_line(self, line: bytes) -> None:
        self._append(self._masker.flush())
        self._append(b"\n" * self._mid_line + line)

    def _append(self, data: bytes) -> None:
        if data:
            self._mid_line = not data.endswith(b"\n")
            with contextlib.suppress(OSError), open(self._path, "ab") as file:
                file.write(data)


def read_all(logs: Tail) -> Chunks[Any]:
    """Yield all that the engine lacks, since the node may be about to end."""
    with contextlib.suppress(FileNotFoundError):
        names = sorted(os.listdir(logs.folder))
        yield from logs.read(names)
        while logs.is_behind:
            yield from logs.read(names)
