"""Decides where in a job's output folder each file goes, so that none replaces another."""

import itertools
import os
import posixpath
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from skytui.model.errors import BadInput, NodeError


class Part(NamedTuple):
    """Files that are downloaded together."""

    rank: int
    root: str  # On the node.
    into: str  # Relative to the output folder.
    files: dict[str, str]  # By path from the root, with the signatures of core.agent.output_files.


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


def create_folder(preferred: str) -> str:
    """Create a folder that did not exist, so that nothing in it is replaced or taken for the job's."""
    try:
        os.makedirs(os.path.dirname(preferred), exist_ok=True)
        for number in itertools.count(1):
            folder = preferred if number == 1 else f"{preferred}.{number}"
            if not os.path.lexists(folder):
                break
        os.mkdir(folder)
    except OSError as error:
        raise BadInput(f"Cannot create {error.filename}: {error.strerror}.", fix="Make that possible.") from error
    return folder


def _subfolders(rank: int, match: dict[str, Any]) -> Iterator[str]:
    whole = os.path.normpath(match["pattern"]) in (".", "~/sky_workdir")
    usual = "sky_workdir" if whole else ""
    apart = f"rank-{rank}" if rank else posixpath.basename(match["origin"]) or "root"
    yield usual
    for number in itertools.count(1):
        yield posixpath.join(apart if number == 1 else f"{apart}.{number}", usual).rstrip("/")


def _parents(path: str) -> Iterator[str]:
    while path := posixpath.dirname(path):
        yield path
