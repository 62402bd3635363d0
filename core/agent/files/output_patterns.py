"""Tells which paths a job's outputs cover, so that jobs that run together never write to each other's."""

from __future__ import annotations

import glob
import os
import re
from fnmatch import fnmatchcase
from itertools import takewhile
from string import Template

from ..base.deletion import mount_points
from ..base.folder import is_within
from . import mounts

_IN_WORKDIR = re.compile(rf"[~/](.*?/)?{mounts.WORKDIR}(/|$)")


def normalise(output: str) -> str:
    """Return a pattern that holds on every node. It is relative if the output lies in the workdir."""
    pattern = os.path.normpath(Template(output).safe_substitute(SKYPILOT_NODE_RANK="*"))
    pattern = os.path.normpath(f"~/{mounts.WORKDIR}/{pattern}") if is_within(pattern, "..") else pattern
    prefix = _IN_WORKDIR.match(pattern)
    return (pattern[prefix.end() :] or ".") if prefix else pattern


def is_outside(pattern: str) -> bool:
    return pattern.startswith(("/", "~"))


def needs_workdir(output: str) -> bool:
    """Tell whether an output would mean something else in another folder, or is the whole workdir."""
    path = os.path.normpath(output)
    return path == "." or is_within(path, "..") or bool(_IN_WORKDIR.match(path))


def where(workdir: str, pattern: str) -> str:
    """Return an absolute pattern if a link or a mount takes it out of the workdir, since all trees then share it."""
    if is_outside(pattern):
        return os.path.expanduser(pattern)
    top, parts = os.path.realpath(workdir), pattern.split("/")
    fixed = list(takewhile(lambda part: not glob.has_magic(part), parts))
    path = os.path.normpath(os.path.join(top, *fixed))
    is_mounted = any(is_within(path, point) and not is_within(top, point) for point in mount_points())
    real = os.path.realpath(path)
    return os.path.join(real, *parts[len(fixed) :]) if is_mounted or real != path else pattern


def may_overlap(one: str, other: str) -> bool:
    if is_outside(one) != is_outside(other):
        return False
    for mine, theirs in zip(one.split("/"), other.split("/")):
        if glob.has_magic(mine + theirs) or "." in (mine, theirs):
            return True
        if mine != theirs:
            return False
    return True


def passes_a_link(root: str, pattern: str) -> bool:
    parts = pattern.split("/")
    starts = ("/".join([glob.escape(root), *parts[: depth + 1]]) for depth in range(len(parts)))
    return any(os.path.islink(path) for start in starts for path in glob.iglob(start))


def role(path: list[str], pattern: list[str]) -> str:
    """Return "output" for an output or a part of one, "above" for what may hold one, or else ""."""
    if not pattern or not path:
        return "above" if pattern and pattern != ["**"] else "output"
    if pattern[0] != "**":
        return role(path[1:], pattern[1:]) if fnmatchcase(path[0], pattern[0]) else ""
    roles = (role(path, pattern[1:]), "" if path[0].startswith(".") else role(path[1:], pattern))
    return "output" if "output" in roles else max(roles)
