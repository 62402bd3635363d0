"""Checks what a job will need of a node: its GPUs, their driver, its disk, and the routes to its peers."""

from __future__ import annotations

import glob
import shutil
import socket
from typing import Any

from ..base import peers
from ..base.commands import attempt
from ..base.folder import NodeFolder
from . import gpus

_CONNECT_LIMIT = 5


def report(folder: NodeFolder, with_gpus: bool, probes: list[dict[str, Any]]) -> dict[str, Any]:
    """Check the node. Each probe is a peer with an `address`, a `port` and `how`: "route", "connect" or "login"."""
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(len(probes) + 1) as threads:
        errors = threads.map(lambda probe: _probe_error(folder, probe), probes)
        disk = shutil.disk_usage(folder.root)
        found = _gpus() if with_gpus else {}
        return {**found, "disk_free": disk.free, "disk_total": disk.total, "probe_errors": list(errors)}


def own_addresses() -> list[str]:
    return attempt(["hostname", "-I"], 5).stdout.split()


def _gpus() -> dict[str, Any]:
    if not gpus.is_installed():  # A container can have GPUs without the program.
        return {"gpus": [], "gpu_error": "it has no nvidia-smi", "devices": len(glob.glob("/dev/nvidia[0-9]*"))}
    reading = gpus.read()
    versions = gpus.pairs("gpu", "index", "driver_version") if reading.gpus else []
    driver = next((version for index, version in versions if index.isdecimal()), "")
    return {"gpus": reading.gpus, "gpu_error": reading.error, "driver": driver}


def _probe_error(folder: NodeFolder, probe: Any) -> str:
    try:
        socket.create_connection((probe["address"], probe["port"]), _CONNECT_LIMIT).close()
    except OSError as error:
        if probe["how"] == "route" and isinstance(error, ConnectionRefusedError):  # The host itself has answered.
            return ""
        return error.strerror or "no answer"
    return peers.login_error(folder, probe) if probe["how"] == "login" else ""
