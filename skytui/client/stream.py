"""One call's connection."""

import contextlib
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import Generic, Protocol, Self, TypeVar

import msgspec

from skytui.client.wire import Reply
from skytui.model.errors import EngineLost

T = TypeVar("T")
_REPLIES = msgspec.json.Decoder(Reply)


class Stream(Generic[T]):
    """The items of a call, as they come. `close()` may be called from any thread, and ends the loop quietly."""

    def __init__(self, connection: socket.socket, request: bytes, item_type: type[T]) -> None:
        self._connection = connection
        self._lines = connection.makefile("rb")
        self._items = msgspec.json.Decoder(item_type)
        self._closed = False
        try:
            with contextlib.suppress(ConnectionError):  # Reading reports it.
                connection.sendall(request)
            self._reply = self._read()
        except BaseException:
            self._release()
            raise

    def __iter__(self) -> Iterator[T]:
        try:
            while self._reply.method:
                yield self._items.decode(self._reply.params)
                self._reply = self._read()
        finally:
            self._release()

    def result(self) -> T:
        """The answer to a call that does not stream."""
        self._release()
        return self._items.decode(self._reply.result)

    def close(self) -> None:
        self._closed = True
        with contextlib.suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
        self._release()

    def _release(self) -> None:
        self._lines.close()
        self._connection.close()

    def _read(self) -> Reply:
        try:
            line = self._lines.readline()
        except ConnectionError:
            line = b""
        if self._closed:
            return Reply()
        if not line.endswith(b"\n"):
            raise self._loss()
        return self._decode(line)

    def _loss(self) -> EngineLost:
        return EngineLost("The engine stopped.", fix="Clusters and jobs go on; the next command starts it again.")

    def _decode(self, line: bytes) -> Reply:
        return read_reply(line)


class Opener(Protocol):
    def __call__(self, method: str, item_type: type[T], **arguments: object) -> Stream[T]: ...


def connect_to(path: Path) -> socket.socket | None:
    """None if nothing listens there."""
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(str(path))
    except (FileNotFoundError, ConnectionError):
        connection.close()
        return None
    return connection


def read_reply(line: bytes) -> Reply:
    reply = _REPLIES.decode(line)
    if reply.error:
        raise reply.error.data.to_error()
    return reply
