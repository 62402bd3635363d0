"""The output of hooks: a file for each event, named TIME-EVENT-RANK.log."""

from __future__ import annotations

import contextlib
import os
import time
from typing import Any, Iterator

from ..base.folder import NodeFolder, read_json, remove_file
from ..base.masking import Masker

LAST_LINE = b"skytui: the hooks have ended\n"
_LIMIT = 8 << 20
_CHUNK = 512 << 10
_KEPT = 3  # On the node. An engine has copied older ones, when it started the cluster again.


class HookLog:
    """On a full disk it stays empty, and the hooks run all the same."""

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


class HookLogReader:
    def __init__(self, folder: NodeFolder) -> None:
        self._folder = folder.hook_logs
        self._sent: dict[str, int] = {}

    def news(self) -> Iterator[tuple[Any, bytes]]:
        with contextlib.suppress(FileNotFoundError):
            for name in sorted(os.listdir(self._folder)):
                with open(f"{self._folder}/{name}", "rb") as file:
                    file.seek(self._sent.setdefault(name, 0))
                    for data in iter(lambda: file.read(_CHUNK), b""):
                        yield {"hook_log": [name, self._sent[name]]}, data
                        self._sent[name] += len(data)
