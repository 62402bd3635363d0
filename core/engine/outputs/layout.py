"""Decides where in a job's output folder each file goes, so that none replaces another."""

import itertools
import os
import posixpath
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from skytui.model.errors import BadInput, NodeError


class Part(NamedTuple):
    """Files that are downloaded together."""

    rank: int
    root: str  # The folder on the node.
    into: str  # Relative to the output folder.
    files: dict[str, str]  # By path from the root, with the signatures of core.agent.outputs.matching.


def arrange(listings: Mapping[int, dict[str, Any]]) -> list[Part]:
    """Merge the ranks' files, as the shards of a checkpoint need. A file whose name is taken goes to a subfolder."""
    placed: dict[str, str] = {}
    folders: set[str] = set()
    parts: dict[tuple[int, str, str], Part] = {}
    for rank, listing in sorted(listings.items()):
        for match in listing["matches"]:
            for name, signature in sorted(match["files"].items()):
                if {"", ".", ".."} & set(name.split("/")):
                    raise NodeError(f"The node named the output {name!r}, which leaves the target folder.")
                for into in _subfolders(rank, match):
                    target = posixpath.join(into, name)
                    if placed.get(target) == signature or (not signature and target in folders):
                        break  # Two patterns, or two nodes with a shared disk, have named the same file.
                    above = list(_parents(target))
                    if target not in placed and target not in folders and not any(map(placed.get, above)):
                        folders.update(above if signature else [*above, target])
                        placed.update({target: signature} if signature else {})
                        key = (rank, match["root"], into)
                        parts.setdefault(key, Part(*key, {})).files[name] = signature
                        break
    return list(parts.values())


def name_folder(parent: str, name: str, taken: Collection[str]) -> str:
    """Return the preferred path of a job's folder. `taken` are the names in use on a client's machine."""
    return os.path.join(parent, next(each for each in _numbered(name) if each not in taken))


def create_folder(preferred: str) -> str:
    """Create a folder that did not exist, so that nothing in it is replaced or taken for the job's."""
    try:
        os.makedirs(os.path.dirname(preferred), exist_ok=True)
        folder = next(each for each in _numbered(preferred) if not os.path.lexists(each))
        os.mkdir(folder)
    except OSError as error:
        raise BadInput(f"Cannot create {error.filename}: {error.strerror}.", fix="Make that possible.") from error
    return folder


def _subfolders(rank: int, match: dict[str, Any]) -> Iterator[str]:
    whole = os.path.normpath(match["pattern"]) in (".", "~/sky_workdir")
    usual = "sky_workdir" if whole else ""
    apart = f"rank-{rank}" if rank else posixpath.basename(match["origin"]) or "root"
    yield usual
    yield from (posixpath.join(each, usual).rstrip("/") for each in _numbered(apart))


def _numbered(name: str) -> Iterator[str]:
    return itertools.chain([name], (f"{name}.{number}" for number in itertools.count(2)))


def _parents(path: str) -> Iterator[str]:
    while path := posixpath.dirname(path):
        yield path
