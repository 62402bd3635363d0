"""Turns the names and globs of a command line into clusters, volumes or buckets."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import TypeVar

from skytui.model.bucket import ManagedBucket
from skytui.model.cluster import Cluster
from skytui.model.volume import Volume
from tui.commands.base import console
from tui.commands.base.list_filter import ListFilter

Named = TypeVar("Named", Cluster, Volume, ManagedBucket)


def is_glob(name: str) -> bool:
    return any(character in name for character in "*?[")


def select(
    list_filter: ListFilter, records: Sequence[Named], names: Sequence[str], noun: str = "cluster"
) -> tuple[list[Named], list[str]]:
    """The records that match, each once, and the plain names that do not. It says what it could not find.

    A plain name finds anyone's, in any workspace. A glob finds only what a list would show.
    """
    chosen: dict[str, Named] = {}
    unknown = []
    by_name: dict[str, list[Named]] = {}
    for record in records:
        by_name.setdefault(record.name, []).append(record)
    for name in names:
        if is_glob(name):
            matches = list_filter.narrow([each for each in records if fnmatchcase(each.name, name)], noun, "matched")
        else:
            matches = by_name.get(name, [])
        chosen |= {record.id: record for record in matches}
        if not matches and is_glob(name):
            console.say(f"No {noun} matches '{name}'.")
        elif not matches:
            unknown.append(name)
            console.say(f"{noun.title()} '{name}' not found.{_suggestion(name, records)}")
    return list(chosen.values()), unknown


def to_delete(
    list_filter: ListFilter, records: Sequence[Named], names: Sequence[str], everything: bool, noun: str
) -> list[Named]:
    """Those that are named, or all with --all. One that is already gone is no error."""
    if not everything:
        return select(list_filter, records, names, noun)[0]
    chosen = list_filter.narrow(records, noun, "included")
    if not chosen:
        console.say(f"No {noun}s.")
    return chosen


def _suggestion(name: str, records: Sequence[Named]) -> str:
    import difflib

    names = {record.name.lower(): record.name for record in records}
    near = difflib.get_close_matches(name.lower(), names, n=1)
    return f" Did you mean '{names[near[0]]}'?" if near else ""
