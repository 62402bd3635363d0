"""Carries bytes to and from a pod's port. The SDK's own relay buffers without bound, and connects without a limit."""

import contextlib
import os
import select
import ssl
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from msgspec.structs import replace

from core.remote.kube.api import Api, api_for
from core.remote.kube.kubeconfig import Kubeconfig, files_of
from core.remote.kube.session import Session
from core.remote.target import Pod
from skytui.model.errors import BadCredentials
from skytui.model.requests import Caller

if TYPE_CHECKING:
    from websocket import WebSocket

_DATA, _ERROR = 0, 1
_CHUNK = 1 << 18
_WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


def open_forward(pod: Pod, port: int, caller: Caller) -> "Forward":
    """Connect to the pod's port with the kubeconfig and variables of its launch, and the caller's as a fallback."""
    path = os.pathsep.join(dict.fromkeys(filter(None, (pod.path, caller.path))))
    files = Kubeconfig((*pod.kubeconfigs, *files_of(caller)))
    caller = replace(caller, path=path, variables=caller.variables | pod.variables)
    api = api_for(files.entry(pod.context), caller, pod.timeout)
    url = f"ws{api.server.removeprefix('http')}/api/v1/namespaces/{pod.namespace}/pods/{pod.name}/portforward"
    session = api.session()
    try:
        return Forward(_connect(api, session, f"{url}?ports={port}"))
    except BadCredentials:
        return Forward(_connect(api, api.session(rejected=session), f"{url}?ports={port}"))


def _connect(api: Api, session: Session, url: str) -> "WebSocket":
    import websocket
    from kubernetes.client.rest import should_bypass_proxies

    settings = session.client.configuration
    options: dict[str, Any] = {"sslopt": {"context": session.tls}, "subprotocols": ["v4.channel.k8s.io"]}
    if settings.tls_server_name:
        options["sslopt"]["server_hostname"] = settings.tls_server_name
    if not settings.proxy or should_bypass_proxies(api.server, settings.no_proxy or ""):
        options["http_no_proxy"] = ["*"]
    else:
        proxy = urlsplit(settings.proxy)
        options |= {"http_proxy_host": proxy.hostname, "http_proxy_port": proxy.port or 80}
        options["http_proxy_auth"] = proxy.username and (proxy.username, proxy.password)
    headers = [f"{name}: {value}" for name, value in session.headers]
    try:
        return websocket.create_connection(url, api.timeout, header=headers, suppress_origin=True, **options)
    except websocket.WebSocketBadStatusException as error:
        raise api.error_for(error.status_code, error.resp_body or b"") from None
    except (websocket.WebSocketException, OSError, ValueError) as error:
        raise api.unreachable(error) from error


class Forward:
    def __init__(self, connection: "WebSocket") -> None:
        assert connection.sock
        self.error = ""  # The kubelet says here why the port cannot be reached.
        self._connection = connection
        self._socket = connection.sock
        self._opened: set[int] = set()
        self._to_pod = self._from_pod = b""

    def relay(self, source: int, sink: int) -> None:
        """Relay bytes until either side ends. It stops reading at a full buffer, so the slower side sets the pace."""
        from websocket import WebSocketException

        self._socket.setblocking(False)
        for descriptor in (source, sink):
            os.set_blocking(descriptor, False)
        with self._socket, contextlib.suppress(OSError, EOFError):
            with contextlib.suppress(WebSocketException):
                while self._receive():
                    self._move(source, sink)
            os.set_blocking(sink, True)
            while self._from_pod:
                self._write(sink)

    def _receive(self) -> bool:
        from websocket import ABNF

        while len(self._from_pod) < _CHUNK:
            try:
                frame = self._connection.frame_buffer.recv_frame()
            except _WOULD_BLOCK:
                break
            data = frame.data if isinstance(frame.data, bytes) else b""
            if frame.opcode == ABNF.OPCODE_CLOSE:
                return False
            if frame.opcode == ABNF.OPCODE_PING:
                self._to_pod += ABNF.create_frame(data, ABNF.OPCODE_PONG).format()
            elif frame.opcode == ABNF.OPCODE_CONT:
                self._from_pod += data
            elif frame.opcode == ABNF.OPCODE_BINARY and data:
                self._take(data[0], data[1:])
        return not self.error

    def _take(self, channel: int, data: bytes) -> None:
        if channel not in self._opened:  # Each channel begins with the port's number.
            self._opened.add(channel)
            data = data[2:]
        if channel == _ERROR:
            self.error += data.decode(errors="replace")
        else:
            self._from_pod += data

    def _move(self, source: int, sink: int) -> None:
        from websocket import ABNF

        remote, full = self._socket.fileno(), len(self._from_pod) >= _CHUNK
        wanted = dict.fromkeys((source, sink, remote), 0)
        wanted[source] |= 0 if self._to_pod else select.POLLIN
        wanted[sink] |= select.POLLOUT if self._from_pod else 0
        wanted[remote] = (0 if full else select.POLLIN) | (select.POLLOUT if self._to_pod else 0)
        waiting = select.poll()  # select() cannot take descriptors above 1023.
        for descriptor, events in wanted.items():
            if events:
                waiting.register(descriptor, events)
        waiting.poll()
        with contextlib.suppress(*_WOULD_BLOCK):
            if not self._to_pod:
                if not (data := os.read(source, _CHUNK)):
                    raise EOFError
                self._to_pod = ABNF.create_frame(bytes([_DATA]) + data, ABNF.OPCODE_BINARY).format()
            self._to_pod = self._to_pod[self._socket.send(self._to_pod) :]
        with contextlib.suppress(BlockingIOError):
            if self._from_pod:
                self._write(sink)

    def _write(self, sink: int) -> None:
        self._from_pod = self._from_pod[os.write(sink, self._from_pod) :]
