"""Gives PyTorch the address by which a node's peers reach it, which it would otherwise work out from the host's name.

On Debian and Ubuntu that name resolves to loopback, and other hosts may not know it at all.
"""

from __future__ import annotations

import contextlib
import fcntl
import socket
import struct
import sys
from typing import Sequence

from ..protocol import Peer

_SIOCGIFADDR = 0x8915


def defaults(node_id: str, nodes: Sequence[Peer], variables: dict[str, str]) -> dict[str, str]:
    """Return variables for torchrun, which reads each option from PET_<OPTION> unless the command line has it."""
    own = next((node for node in nodes if node["id"] == node_id), None)
    if not own or own["machine"] == "local" or variables.get("SKYPILOT_NUM_NODES", "1") == "1":
        return {}
    found, address = {"PET_LOCAL_ADDR": own["address"]}, _resolved(own["address"])
    if address != _resolved(socket.gethostname()):
        if variables.get("SKYPILOT_NODE_RANK") == "0":
            found["PET_RDZV_CONF"] = "is_host=1"  # It would not recognise the endpoint as itself.
        if interface := _interfaces().get(address):
            found["GLOO_SOCKET_IFNAME"] = interface
    return found


def _resolved(name: str) -> str:
    with contextlib.suppress(OSError, UnicodeError):
        return socket.gethostbyname(name)
    return name


def _interfaces() -> dict[str, str]:
    found = {}
    with socket.socket() as handle:
        for _, name in socket.if_nameindex() if sys.platform == "linux" else ():
            with contextlib.suppress(OSError):  # It has no IPv4 address.
                request = struct.pack("40s", name.encode())
                found[socket.inet_ntoa(fcntl.ioctl(handle, _SIOCGIFADDR, request)[20:24])] = name
    return found
