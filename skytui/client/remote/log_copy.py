"""Copies one of the remote engine's logs to a file on this machine, as it grows."""

import contextlib
import os
import tempfile
import threading
import weakref
from collections.abc import Callable
from pathlib import Path

from skytui.client.remote.calls import Calls
from skytui.client.stream import Stream
from skytui.model.errors import EngineLost, SkytuiError
from skytui.model.job import LogChunk

TAIL = 1 << 20
_PAUSE = 1


class LogCopy:
    """Unless it is `whole`, the copy of a long log starts at a line near the end. It lasts until it is closed."""

    def __init__(self, calls: Calls, name: str, on_change: Callable[[], object], *, whole: bool) -> None:
        self.origin = f"{calls.link.host}:{calls.link.engine_home}/logs/{name}"
        self.skipped = 0  # The log has so many bytes before the copy's start.
        self.behind: int | None = None  # So many bytes are yet to come, once that is known.
        self.error = ""
        self._calls, self._name, self._on_change = calls, name, on_change
        self._offset = 0 if whole else None
        self._stream: Stream[LogChunk] | None = None
        self._closed = threading.Event()
        descriptor, path = tempfile.mkstemp(prefix="skytui-", suffix=".log")
        self.path = Path(path)
        self._remove = weakref.finalize(self, self.path.unlink, missing_ok=True)  # This runs on exit, at the latest.
        threading.Thread(target=self._follow, args=(descriptor,), daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        if self._stream:
            self._stream.close()
        self._remove()

    def _follow(self, descriptor: int) -> None:
        try:
            while not self._closed.is_set():
                with contextlib.suppress(EngineLost):
                    self._copy(descriptor)
                self._closed.wait(_PAUSE)
        except (SkytuiError, OSError) as error:
            self.error = f"Cannot copy the log: {error}"
            self._on_change()
        finally:
            os.close(descriptor)

    def _copy(self, descriptor: int) -> None:
        with self._calls.open("read_log", LogChunk, name=self._name, offset=self._offset, tail=TAIL) as self._stream:
            if self._closed.is_set():
                return
            for chunk in self._stream:
                if self._offset is None:
                    self.skipped = chunk.offset
                with open(descriptor, "wb", closefd=False) as file:
                    file.write(chunk.data)
                self._offset = chunk.end
                self.behind = max(0, chunk.size - self._offset)
                self._on_change()
