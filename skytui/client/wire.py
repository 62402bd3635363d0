"""Defines the engine's protocol: JSON-RPC 2.0, with one message to a line and one call to a connection.

A streaming call sends `item` notifications before its result. Closing the connection ends it.
"""

from collections.abc import Mapping

import msgspec
from msgspec import Raw, Struct

from skytui import __version__
from skytui.model.errors import BadInput, Failure
from skytui.model.requests import Caller

PROTOCOL = 2
# These two keep their form in every version, so that any client can find and replace any engine.
UNVERSIONED_METHODS = ("engine_status", "stop_engine")


class Version(Struct, frozen=True, order=True):
    protocol: int
    release: tuple[int, ...]


VERSION = Version(PROTOCOL, tuple(int(part) for part in __version__.split(".")[:3]))


INTRODUCTION = b"skytui-engine "  # This starts the line of `engine introduce`, among whatever a login prints.


class Introduction(Struct, kw_only=True):
    """Like the greeting, it keeps its form in every version."""

    socket: str
    listening: bool


class Greeting(Struct, kw_only=True):
    """This is the first line on the socket for other machines. Until it comes, SSH may have reached no engine."""

    version: Version
    pid: int
    home: str


class Params(Struct, kw_only=True):
    version: Version
    caller: Caller
    arguments: Raw = Raw(b"{}")


class Stop(Struct, kw_only=True):
    if_outdated: bool = False


class Request(Struct, kw_only=True):
    jsonrpc: str = "2.0"
    id: int = 1
    method: str
    params: Raw = Raw(b"{}")


class ErrorReply(Struct, kw_only=True):
    code: int = -32000
    message: str
    data: Failure


class Reply(Struct, kw_only=True):
    """Any message from the engine: an item (`method` and `params`), a result or an error."""

    method: str | None = None
    params: Raw = Raw(b"null")
    result: Raw = Raw(b"null")
    error: ErrorReply | None = None


def call_line(method: str, caller: Caller, arguments: Mapping[str, object]) -> bytes:
    try:
        params = Params(version=VERSION, caller=caller, arguments=Raw(msgspec.json.encode(arguments)))
        return msgspec.json.encode(Request(method=method, params=Raw(msgspec.json.encode(params)))) + b"\n"
    except UnicodeEncodeError:
        raise BadInput("An argument or path is not valid UTF-8.", fix="Rename it, or pass it in a file.") from None


def item_line(item: bytes) -> bytes:
    return b'{"jsonrpc":"2.0","method":"item","params":%b}\n' % item


def result_line(request_id: int, result: bytes) -> bytes:
    return b'{"jsonrpc":"2.0","id":%d,"result":%b}\n' % (request_id, result)


def error_line(request_id: int, error: bytes) -> bytes:
    return b'{"jsonrpc":"2.0","id":%d,"error":%b}\n' % (request_id, error)
