"""Copies files to and from a container through a shared folder, since the machine cannot reach its own files."""

from __future__ import annotations

import contextlib
import os
import time
from typing import Iterator

from skytui.trees import entries, sending

from ..base.deletion import delete_tree
from ..base.folder import AgentError
from ..host.container import CHOWN_TO_USER, Container
from ..protocol import Location

_KIND = 'if [ -d "$1" ]; then echo folder; elif [ -e "$1" ]; then echo file; fi'
_COPY_IN = """\
if [ -d "$1" ]; then mkdir -p "$2" && exec cp -RPf --preserve=timestamps "$1/." "$2/"; fi
if [ -e "$2" ] && ! [ -f "$2" ]; then exec cp "$1" "$2"; fi
mkdir -p "${2%/*}/" && target=$(readlink -f "$2") && draft=${target%/*}/.skytui-part-$$ || exit
cp -p "$1" "$draft" && mv -f "$draft" "$target" || { rm -f "$draft"; exit 1; }"""
# It prints the files that changed since a mark that was set some seconds before the copy.
_COPY_OUT = f"""\
: >"$2.began"; sleep "$3"
cp -RPp "$1" "$2"; code=$?; {CHOWN_TO_USER} -R "$2"; chmod -R u+rX "$2"
! command -v find >/dev/null || find "$1" -type f -newer "$2.began"
exit $code"""


def locate(container: Container, path: str) -> Location:
    container.start()
    path = container.absolute(path)
    kind = container.as_root(f"Cannot look at {path}", _KIND, path)
    return {"path": path, "exists": bool(kind), "is_folder": kind == "folder"}


@contextlib.contextmanager
def stage(container: Container) -> Iterator[str]:
    """Yield a path on the machine that the container sees too."""
    folder = f"{container.shared}/copy-{os.urandom(8).hex()}"
    os.mkdir(folder)
    try:
        yield f"{folder}/files"
    finally:
        delete_tree(folder, set())


def copy_in(container: Container, staged: str, root: str) -> None:
    container.as_root(f"Cannot write {root}", _COPY_IN, container.inside(staged), root)


@contextlib.contextmanager
def readable(container: Container, root: str, settle: float) -> Iterator[str]:
    """Yield the place on the machine that has these files, or a copy of them."""
    real = container.as_root(f"Cannot read {root}", 'readlink -f "$1"', root)
    outside = container.outside(real)
    if outside and _can_read(outside):
        yield outside
        return
    deadline = time.monotonic() + sending.PATIENCE
    while True:
        with stage(container) as staged:
            arguments = (real, container.inside(staged), str(int(settle)))
            changed = container.as_root(f"Cannot read {root}", _COPY_OUT, *arguments).splitlines()
            changed = [path for path in changed if not entries.is_log(path)]
            if not changed:
                yield staged
                return
        if time.monotonic() > deadline:
            raise AgentError(sending.still_written(changed[0]))


def _can_read(root: str) -> bool:
    try:
        paths = (entries.locate(root, entry.path) for entry in entries.walk(root) if entry.kind != "link")
        return all(os.access(path, os.R_OK) for path in paths)
    except PermissionError:
        return False
