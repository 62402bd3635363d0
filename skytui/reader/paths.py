"""Finds the files that a typed path means, or may be a typo for."""

import os
import re
from unicodedata import normalize

from skytui.model.errors import BadInput

_LONGEST_PATH = 1024


def current_folder() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        raise BadInput("The current folder no longer exists.", fix="Change to one that does.") from None


def as_on_disk(path: str) -> str:
    """Return the path as it is spelled on disk. An accent is one character or two, and only macOS equates them."""
    if path.isascii() or len(path) > _LONGEST_PATH or os.path.lexists(path):
        return path
    found = os.sep if os.path.isabs(path) else ""
    for name in path.split(os.sep):
        spellings = [os.path.join(found, each) for each in (name, normalize("NFC", name), normalize("NFD", name))]
        found = next(filter(os.path.lexists, spellings), spellings[0])
    return found


def similar_files(path: str) -> list[str]:
    """Return the existing paths that `path` may be a typo for, nearest first."""
    import difflib

    folder, name = os.path.split(path)
    if name and folder and not os.path.isdir(folder):
        inside = (os.path.join(similar, name) for similar in similar_files(folder))
        return [candidate for candidate in inside if os.path.exists(candidate)]
    try:
        names = os.listdir(folder or ".")
    except (OSError, ValueError):
        return []
    # An ending that all of them share says nothing, so stems are compared.
    by_stem: dict[str, list[str]] = {}
    for other in sorted(names):
        if other != name:
            by_stem.setdefault(_stem(other), []).append(other)
    stems = difflib.get_close_matches(_stem(name), by_stem, cutoff=0.7)
    return [os.path.join(folder, other) for stem in stems for other in by_stem[stem]][:3]


def _stem(name: str) -> str:
    return re.sub(r"\.y[aml]{1,3}$", "", name.lower())


def suggest_files(path: str) -> str:
    similar = similar_files(path)
    return f"Did you mean {' or '.join(map(repr, similar))}?" if similar else "Check the name and the current folder."
