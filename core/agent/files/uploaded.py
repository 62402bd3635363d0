"""Records what skytui last put at each target on a node, so that only that is ever replaced or deleted."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import sys
from typing import Any, Iterable, Iterator, NamedTuple

from skytui.trees.entries import Entry, describe, locate
from skytui.trees.store import Item, digest_of_file

from ..base.folder import NodeFolder, is_within, list_folder, write_file
from ..host import homes

_UNKNOWN = "unknown"  # The content of a file that was changed before anyone had taken its digest.


class Placed(NamedTuple):
    kind: str
    mode: int
    content: str  # A digest or a link's target. It is empty for a file whose digest nobody has needed yet.
    stamp: list[int] | None  # Its size and time as it was left, or None if it was there before and is not ours.

    def is_untouched(self, present: Entry | None) -> bool:
        if not present or (present.kind, stamp_of(present)) != (self.kind, self.stamp):
            return False
        return self.kind != "link" or present.link == self.content

    def was_probably(self, item: Item, path: str) -> bool:
        """Tell whether an upload without a digest was `item`: it had that size, and the file still starts with it."""
        if not (self.content == _UNKNOWN and item.kind == "file" and self.stamp and self.stamp[0] == item.size):
            return False
        return content_at(path, item.size) == item.content


def stamp_of(entry: Entry) -> list[int]:
    return [entry.size, entry.mtime_ns]


def look_at(root: str, relative: str) -> Entry | None:
    try:
        return describe(locate(root, relative), relative) or Entry(relative, "special", 0, 0, 0)
    except (FileNotFoundError, NotADirectoryError):
        return None


def content_at(path: str, limit: int = sys.maxsize) -> str | None:
    """Return the digest of the file that a path leads to, or None if it leads to none that can be read."""
    try:
        return digest_of_file(path, limit) if os.path.isfile(path) else None
    except OSError:
        return None


class Uploaded:
    """The record of one target. Its lines hold facts about the whole, each folder's names, and all its files."""

    def __init__(self, path: str, root: str = "") -> None:
        self._path = path
        self._files: dict[str, Placed] | None = None
        self.root = root
        self._facts: dict[str, Any] = {}
        with contextlib.suppress(FileNotFoundError, ValueError), open(path, "rb") as file:
            self.root, *facts = json.loads(file.readline())
            self._facts = facts[0] if facts else {}

    @classmethod
    def at(cls, folder: NodeFolder, root: str) -> Uploaded:
        return cls(f"{owner_of(folder, root).manifests}/{hashlib.sha256(os.fsencode(root)).hexdigest()[:24]}", root)

    @classmethod
    def all_of(cls, folder: NodeFolder) -> list[Uploaded]:
        return [cls(f"{folder.manifests}/{name}") for name in list_folder(folder.manifests) if "." not in name]

    @property
    def name(self) -> str:
        return os.path.basename(self._path)

    @property
    def tree(self) -> str | None:
        """Return the digest of the last upload that was put in place whole."""
        return self._facts.get("tree")

    @property
    def files(self) -> dict[str, Placed]:
        if self._files is None:
            self._files = self._read()
        return self._files

    def is_all_there(self, tree: str) -> bool:
        """Tell whether merging `tree` would change nothing. Listing folders is quicker than looking at each file."""
        if tree != self.tree:
            return False
        with open(self._path, "rb") as file:
            file.readline()
            folders = json.loads(file.readline())
        try:
            return all(set(names) <= set(os.listdir(locate(self.root, path))) for path, names in folders.items())
        except OSError:
            return False

    def has_moved(self) -> bool:
        """Tell whether someone has since put a link on the way to the target."""
        if "real" in self._facts:
            return bool(self._facts["real"] != self._real_path())
        return "" in self.files and os.path.islink(self.root)

    def learn_digests(self) -> None:
        """Compute the missing digests of the files that 0.2.0 or rclone put here."""
        unknown = [(path, each) for path, each in self.files.items() if each.kind == "file" and not each.content]
        for path, placed in unknown:
            content = placed.is_untouched(look_at(self.root, path)) and content_at(locate(self.root, path))
            self.files[path] = placed._replace(content=content or _UNKNOWN)
        if unknown:
            self.save(self.files)

    def save(self, files: dict[str, Placed], tree: str | None = None, intended: Iterable[Item] = ()) -> None:
        """Store the record. `intended` items are about to be written, so a crash cannot make them look like edits."""
        keeps_place = "real" in self._facts and self.has_moved()
        self._files = files
        self._facts = {"tree": tree, "real": self._facts["real"] if keeps_place else self._real_path()}
        os.makedirs(os.path.dirname(self._path), exist_ok=True)
        folders: dict[str, list[str]] = {}
        for parent, _, name in (path.rpartition("/") for path in files if tree and path):
            folders.setdefault(parent, []).append(name)
        lines = ([self.root, self._facts], folders, [files, list(intended)])
        write_file(self._path, "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines).encode())

    def remove_untouched(self) -> None:
        """Delete the files that we put here and that nobody has changed since. No link is followed."""
        root = os.path.realpath(self.root) if os.path.isdir(self.root) else self.root
        reachable: dict[str, Placed] = {}
        for path in sorted(self.files) if not self.has_moved() else ():
            placed, present = self.files[path], look_at(root, path)
            is_folder = bool(present and present.kind == placed.kind == "dir")
            if (not path or path.rpartition("/")[0] in reachable) and (is_folder or placed.is_untouched(present)):
                reachable[path] = placed
        for path, placed in reversed(list(reachable.items())):
            with contextlib.suppress(OSError):
                if placed.stamp is not None:
                    (os.rmdir if placed.kind == "dir" else os.unlink)(locate(root, path))

    def _real_path(self) -> str:
        if os.path.isdir(self.root):
            return os.path.realpath(self.root)
        return os.path.join(os.path.realpath(os.path.dirname(self.root)), os.path.basename(self.root))

    def _read(self) -> dict[str, Placed]:
        lines: list[Any] = []
        with contextlib.suppress(FileNotFoundError, ValueError), open(self._path, "rb") as file:
            lines.extend(map(json.loads, file))  # 0.2.0 appended, so its last line may be cut short.
        if not self._facts:
            return _from_first_format(lines[1:])
        files = {path: Placed._make(fields) for path, fields in lines[2][0].items()}
        for item in map(Item._make, lines[2][1]):
            present = look_at(os.path.realpath(self.root), item.path)
            content = present and (content_at(locate(self.root, item.path)) if present.kind == "file" else present.link)
            if present and (present.kind, content) == (item.kind, item.content):
                files[item.path] = Placed(item.kind, item.mode, item.content, stamp_of(present))
        return files


def _from_first_format(lines: list[Any]) -> dict[str, Placed]:
    """Read the format of 0.2.0: a line for each entry, as sent and as placed. It left out folders that existed."""
    entries = (Entry(*placed) for _, placed in lines if placed)
    files = {entry.path: Placed(entry.kind, entry.mode, entry.link, stamp_of(entry)) for entry in entries}
    for path in list(files):
        while path:
            path = path.rpartition("/")[0]
            files.setdefault(path, Placed("dir", 0o700, "", None))
    return files


def owner_of(folder: NodeFolder, root: str) -> NodeFolder:
    """Return the node that keeps the record of `root`. Nodes that share a home share its records."""
    owner = homes.owner(folder)
    return owner if owner.id != folder.id and not is_within(root, folder.root) and homes.holds(folder, root) else folder


@contextlib.contextmanager
def changing(folder: NodeFolder) -> Iterator[None]:
    """Lock the records, for reading them in order to change files."""
    owner = homes.owner(folder)
    with homes.locked_on_all_hosts(folder, f"{owner.root}/files.lock"):
        homes.refresh(owner.manifests)
        yield


def remove_uploads(folder: NodeFolder, workdir: str | None) -> None:
    """Delete the uploads that nobody has changed. The workdir is deleted whole afterwards."""
    # A cluster on a host that shares this home may have found the same files in place.
    in_use = {name for node in folder.neighbours(same_cluster=False) for name in list_folder(node.manifests)}
    for uploaded in sorted(Uploaded.all_of(folder), key=lambda each: each.root, reverse=True):
        if uploaded.root and uploaded.root != workdir and uploaded.name not in in_use:
            uploaded.remove_untouched()
