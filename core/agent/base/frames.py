"""Encodes the messages between the engine and agents, each as a JSON header and raw bytes."""

from __future__ import annotations

import json
import os
import struct
from typing import Any

# This opens every stream, so that a login shell's output can be skipped. The digit is the protocol's version.
GREETING = b"\x00skytui-agent-1\x00"
_SIZES = struct.Struct("!II")


def encode(header: dict[str, Any], data: bytes = b"") -> bytes:
    text = json.dumps(header, separators=(",", ":")).encode()
    return _SIZES.pack(len(text), len(data)) + text + data


def write_all(descriptor: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        view = view[os.write(descriptor, view) :]


class Decoder:
    def __init__(self, *, greeted: bool = False) -> None:
        self.greeted = greeted
        self._buffer = bytearray()

    def feed(self, received: bytes) -> list[tuple[dict[str, Any], bytes]]:
        buffer = self._buffer
        buffer += received
        if not self.greeted:
            start = buffer.find(GREETING)
            if start < 0:
                del buffer[: -len(GREETING)]
                return []
            del buffer[: start + len(GREETING)]
            self.greeted = True
        messages = []
        while len(buffer) >= _SIZES.size:
            header_size, data_size = _SIZES.unpack_from(buffer)
            middle = _SIZES.size + header_size
            end = middle + data_size
            if len(buffer) < end:
                break
            messages.append((json.loads(buffer[_SIZES.size : middle]), bytes(buffer[middle:end])))
            del buffer[:end]
        return messages
