"""Opens a pod's SSH port as a socket, for the engine, and as a ProxyCommand, for OpenSSH."""

import asyncio
import concurrent.futures
import contextlib
import os
import socket
import sys
import threading

import msgspec

from core.remote.kube.port_forward import open_forward
from core.remote.target import Pod
from skytui import programs
from skytui.model.errors import SkytuiError, Unreachable
from skytui.model.requests import Caller


class _Socket(socket.socket):
    """Gives asyncssh a host and a port, which the ends of a socket pair lack."""

    def getsockname(self) -> tuple[str, int]:
        return ("127.0.0.1", 0)

    getpeername = getsockname


async def open_socket(pod: Pod, port: int, caller: Caller) -> socket.socket:
    opened: concurrent.futures.Future[None] = concurrent.futures.Future()
    near, far = socket.socketpair()

    def serve() -> None:
        with far, contextlib.suppress(concurrent.futures.InvalidStateError):
            try:
                forward = open_forward(pod, port, caller)
            except Exception as error:
                opened.set_exception(error)
            else:
                opened.set_result(None)
                forward.relay(far.fileno(), far.fileno())

    threading.Thread(target=serve, name=f"port-forward {pod.name}", daemon=True).start()
    with near:
        try:
            await asyncio.wrap_future(opened)
        except SkytuiError as error:
            raise Unreachable(f"pod {pod.name}: {error.message}", fix=error.fix) from error
        return _Socket(fileno=near.detach())


def proxy_command(pod: Pod, port: int) -> list[str]:
    """Return a ProxyCommand that needs no engine, so that a shell outlives the engine."""
    python, *arguments = programs.command_line(__name__, msgspec.json.encode(pod).decode(), str(port))
    return [python, "-E", *arguments]  # -E ignores the user's PYTHONPATH.


def main() -> None:
    pod = msgspec.json.decode(sys.argv[1], type=Pod)
    home, path = os.path.expanduser("~"), os.environ.get("PATH", "")
    variables = {"KUBECONFIG": os.environ.get("KUBECONFIG", "")}
    caller = Caller(user="", home=home, cwd=os.curdir, path=path, variables=variables)
    try:
        forward = open_forward(pod, int(sys.argv[2]), caller)
    except SkytuiError as error:
        sys.exit(f"skytui: {error}")
    forward.relay(0, 1)
    sys.exit(f"skytui: {forward.error}" if forward.error else 0)
