"""Keeps a running engine on the code that it started with, though an upgrade has replaced the files."""

import os
import sys
import time
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import CodeType

from skytui.programs import INSTALL_ROOT

_PACKAGES = ("core", "skytui")
_LOOK_INTERVAL = 1
_pinned: dict[str, bytes] = {}  # By path. Empty in every process but the engine.
_stamps: dict[str, tuple[int, int, int] | None] = {}
_looked_at = 0.0


def pin() -> None:
    for package in _PACKAGES:
        for path in _sources(f"{INSTALL_ROOT}/{package}"):
            _stamps[path] = _stamp(path)
            with open(path, "rb", buffering=0) as file:
                _pinned[path] = file.read()
    sys.meta_path.insert(0, _Finder())


def read(path: Path) -> bytes:
    """A file of ours that is sent to nodes."""
    return _pinned.get(str(path)) or path.read_bytes()


def modules_in(folder: Path) -> list[Path]:
    """Return the Python files of a package and its subpackages."""
    return [
        Path(path)
        for path in _pinned or _sources(str(folder))
        if path.startswith(f"{folder}/") and path.endswith(".py")
    ]


def has_changed() -> bool:
    """It may take a second to notice."""
    global _looked_at
    if time.monotonic() - _looked_at > _LOOK_INTERVAL:
        if any(map(_differs, _pinned)):
            return True
        _looked_at = time.monotonic()
    return False


def _sources(folder: str) -> Iterator[str]:
    for entry in os.scandir(folder):
        if entry.name.endswith((".py", ".sh")) and entry.is_file():
            yield entry.path
        elif entry.name != "__pycache__" and entry.is_dir():
            yield from _sources(entry.path)


def _stamp(path: str) -> tuple[int, int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def _differs(path: str) -> bool:
    stamp = _stamp(path)
    if stamp and stamp != _stamps[path] and Path(path).read_bytes() == _pinned[path]:
        _stamps[path] = stamp
    return stamp != _stamps[path]


class _Finder:
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        stem = f"{INSTALL_ROOT}/{name.replace('.', '/')}"
        file = next((file for file in (f"{stem}.py", f"{stem}/__init__.py") if file in _pinned), None)
        return spec_from_file_location(name, file, loader=_Loader(name, file)) if file else None


class _Loader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType | None:
        if _differs(self.path):
            return compile(_pinned[self.path], self.path, "exec", dont_inherit=True)
        return super().get_code(fullname)
