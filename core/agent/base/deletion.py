"""Deletes a folder of ours, but nothing that a job has mounted or linked into it."""

from __future__ import annotations

import contextlib
import os
import re

from .folder import is_within

_LONG_PATH = 500  # Folders can nest beyond PATH_MAX, so deep ones are first moved up.


def delete_tree(top: str, spared: set[str]) -> list[str]:
    """Delete a tree, except for the `spared` paths. Return what could not, or must not, be deleted."""
    left: list[str] = []
    mounted, real_top = mount_points(), os.path.realpath(top)
    stack, emptied = [top], []
    while stack:
        path = stack.pop()
        try:
            if path in spared:
                continue
            if os.path.islink(path) or not os.path.isdir(path):
                os.unlink(path)
            elif real_top + path[len(top) :] in mounted or _is_on_another_disk(path):
                left.append(path)
            else:
                with contextlib.suppress(PermissionError):
                    os.chmod(path, 0o700)  # Package caches make their folders read-only.
                if len(path) - len(top) > _LONG_PATH and not any(is_within(each, real_top) for each in mounted):
                    deep, path = path, f"{top}/.deep-{os.urandom(6).hex()}"
                    os.rename(deep, path)
                emptied.append(path)
                stack += [f"{path}/{name}" for name in os.listdir(path)]
        except FileNotFoundError:
            pass
        except OSError:
            left.append(path)
    for path in reversed(emptied):
        try:
            os.rmdir(path)
        except OSError:
            if os.path.lexists(path) and not any(is_within(kept, path) for kept in (*left, *spared)):
                left.append(path)
    return left


def _is_on_another_disk(path: str) -> bool:
    return os.lstat(path).st_dev != os.stat(os.path.dirname(path) or ".").st_dev


def mount_points() -> set[str]:
    """Read the mount table, since comparing devices misses a bind mount from the same filesystem."""
    with contextlib.suppress(OSError), open("/proc/self/mountinfo", "rb") as table:
        points = (line.split(b" ")[4] for line in table)
        return {os.fsdecode(re.sub(rb"\\(\d{3})", lambda code: bytes([int(code[1], 8)]), point)) for point in points}
    return set()
