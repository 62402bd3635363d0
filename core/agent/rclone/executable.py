"""Finds an rclone that is recent enough, or fetches one into the node's folder."""

from __future__ import annotations

import hashlib
import io
import os
import re
import shutil
import sys
from typing import Any, Generator

from ..base.commands import attempt
from ..base.folder import AgentError, NodeFolder, write_file
from ..protocol import Progress

_OLDEST = (1, 60)
_FOR_MOUNTS = (1, 70)  # Older ones count a listing's life from its start, and before 1.63 write no folder markers.
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_FIX = "Install a recent rclone on the node, or set buckets.rclone_url to an address that the node can reach."


def provide(folder: NodeFolder, source: dict[str, Any], *, for_mounts: bool) -> Generator[Progress, None, str]:
    """Yield notes for the log, and return the program's path."""
    # A snap may neither mount nor read our folder.
    paths = (f"{folder.bucket_tools}/rclone", shutil.which("rclone"))
    found = [(version(path), path) for path in paths if path and not path.startswith("/snap/")]
    newest, program = max(found, default=((), ""))
    if newest >= (_FOR_MOUNTS if for_mounts else _OLDEST):
        return program
    yield {"note": "fetching rclone", "progress": "fetching rclone"}
    try:
        return _fetch(folder, source)
    except AgentError as error:
        if newest < _OLDEST:
            raise
        flaws = "which is slow on large folders" + " and hides empty ones from other nodes" * (newest < (1, 63))
        yield {"note": f"warning: mounts use the node's rclone {newest[0]}.{newest[1]}, {flaws}. {error}"}
        return program


def version(program: str) -> tuple[int, ...]:
    apart = {"RCLONE_CONFIG": os.devnull}  # Otherwise it would create a folder for its settings.
    found = re.match(r"rclone v(\d+)\.(\d+)", attempt([program, "version"], environment=apart).stdout)
    return tuple(map(int, found.groups())) if found else ()


def _fetch(folder: NodeFolder, source: dict[str, Any]) -> str:
    import zipfile

    machine = os.uname().machine
    url = source["url"].replace("{arch}", _ARCHITECTURES.get(machine, machine))
    url = url.replace("{os}", "osx" if sys.platform == "darwin" else sys.platform)
    release, _, name = url.rpartition("/")
    archive = _download(url, source["timeout"])
    expected = source["sha256"] or _listed(_download(f"{release}/SHA256SUMS", source["timeout"]), name)
    if hashlib.sha256(archive).hexdigest() not in map(str.lower, expected):
        by = "buckets.rclone_sha256" if source["sha256"] else "the SHA256SUMS beside it"
        raise AgentError(f"The checksum of {name} is not the one in {by}, so it was not run. Check buckets.rclone_url.")
    try:
        with zipfile.ZipFile(io.BytesIO(archive)) as files:
            program = next(files.read(each) for each in files.namelist() if os.path.basename(each) == "rclone")
    except (zipfile.BadZipFile, StopIteration):
        raise AgentError(f"{name} is not a release of rclone. Check buckets.rclone_url.") from None
    os.makedirs(folder.bucket_tools, exist_ok=True)
    path = f"{folder.bucket_tools}/rclone"
    write_file(path, program, 0o700)
    if version(path) < _OLDEST:
        raise AgentError(f"The rclone in {name} is older than {_OLDEST[0]}.{_OLDEST[1]}, or does not run here. {_FIX}")
    return path


def last_error(log: str) -> str:
    """Return the last message in rclone's log, without the date."""
    lines = [line for line in log.splitlines() if re.match(r"\d{4}/|Error|Fatal", line)] or log.strip().splitlines()
    last = re.sub(r"^[\d/]+ [\d:]+ ((ERROR|CRITICAL|NOTICE) *: )?", "", lines[-1]) if lines else "rclone gave no reason"
    return re.sub(r"\?\S+", "?...", last)[:400].rstrip(". ")  # An address may end in a signature.


def _listed(sums: bytes, name: str) -> list[str]:
    return re.findall(rf"(?m)^([0-9a-fA-F]{{64}}) +\*?{re.escape(name)}\s*$", sums.decode(errors="replace"))


def _download(url: str, timeout: float) -> bytes:
    import http.client
    import urllib.request

    try:
        with urllib.request.urlopen(url, timeout=timeout) as reply:
            return bytes(reply.read())
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise AgentError(f"Cannot download {url.rpartition('/')[2]}: {error}. {_FIX}") from None
