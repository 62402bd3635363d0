"""The node's side of a sync. A manifest per target records what we put there, so that only that is ever deleted."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
from typing import Any, Iterable

from . import links, transfer
from .container import Container
from .folder import NodeFolder, Refusal, is_within, read_json, write_file
from .transfer import Entry

_WORKDIR = "~/sky_workdir"


def resolve(folder: NodeFolder, path: str) -> str:
    """A path as users write it. Relative ones start at the home."""
    if is_within(path, _WORKDIR):
        path = read_json(folder.workdir_record)["path"] + path[len(_WORKDIR) :]
    elif path == "~" or path.startswith("~/"):
        path = folder.home + path[1:]
    return os.path.normpath(os.path.join(folder.home, path))


def place(folder: NodeFolder, target: str) -> str:
    """Where on the machine a mount's files go. Once they are there, `links.make` shows them at the target."""
    container = Container.of(folder)
    if container:
        path = container.absolute(target)
        direct = container.outside(path)
    else:
        path = resolve(folder, target)
        linked = any(is_within(path, known) for known in links.targets(folder))
        direct = None if linked or (read_json(folder.settings).get("rented") and not _can_write(path)) else path
    if direct:
        return direct
    links.add(folder, path)
    return os.path.normpath(links.tree(folder) + path)


def _can_write(path: str) -> bool:
    return os.access(path, os.W_OK) if os.path.isdir(path) else _can_write(os.path.dirname(path))


class Mount:
    """The manifest maps each path to [the entry as sent, the entry as it then stood here]."""

    def __init__(self, folder: NodeFolder, root: str) -> None:
        self._folder = folder
        self.root = root
        self._path = f"{folder.manifests}/{hashlib.sha256(os.fsencode(root)).hexdigest()[:24]}"

    def plan(self, entries: list[Entry]) -> dict[str, Any]:
        """Delete what has gone from the source, and return the indexes of the entries to send.

        `foreign` are those among them whose place is taken by a file that is not ours, each with its digest.
        """
        self._reclaim(entries)
        os.makedirs(os.path.dirname(self.root), exist_ok=True)
        manifest = _read_manifest(self._path)[1]
        kinds = {entry.path: entry.kind for entry in entries}
        gone = [path for path, (sent, _) in manifest.items() if kinds.get(path) != sent.kind]
        removed = _remove_unchanged(self.root, {path: manifest.pop(path) for path in gone})
        if gone or not manifest:
            self._write(manifest)
        wanted, foreign = [], {}
        guarded = not self.is_ours()
        for index, entry in enumerate(entries):
            path = transfer.locate(self.root, entry.path)
            present = _describe(path, entry.path)
            if entry.kind == "dir" and os.path.isdir(path) and (not entry.path or not os.path.islink(path)):
                continue
            if manifest.get(entry.path) != (entry, present):
                wanted.append(index)
                if guarded and present and entry.path not in manifest:
                    foreign[index] = digest(path)
                elif present and "dir" in (present.kind, entry.kind) and present.kind != "link":
                    here, sent = ("folder", "file") if present.kind == "dir" else ("file", "folder")
                    raise Refusal(f"{path} is a {here}, so a {sent} cannot go there. Remove it, or use another path.")
        if wanted and manifest and not gone:
            self._write(manifest)  # `receive` appends, which must not be to half a line.
        return {"wanted": wanted, "foreign": list(foreign.items()), "removed": removed}

    def receive(self, batch: transfer.Batch) -> None:
        with open(self._path, "ab") as manifest:
            for entry in transfer.unpack(self.root, batch):
                manifest.write(_line([entry, _describe(transfer.locate(self.root, entry.path), entry.path)]))

    def placed(self) -> set[str]:
        return set(_read_manifest(self._path)[1])

    def adopt(self, entries: Iterable[Entry]) -> None:
        """Note files that we have put here by other means than a sync."""
        self._write({**_read_manifest(self._path)[1], **{entry.path: (entry, entry) for entry in entries}})

    def _write(self, manifest: dict[str, tuple[Entry, Entry | None]]) -> None:
        os.makedirs(self._folder.manifests, exist_ok=True)
        write_file(self._path, b"".join([_line([self.root]), *map(_line, manifest.values())]))

    def _reclaim(self, entries: list[Entry]) -> None:
        """A job in a container may have made, as root, a folder that we are about to fill."""
        container = Container.of(self._folder)
        if container:
            above = [self.root[:index] for index, letter in enumerate(self.root) if index and letter == "/"]
            within = [transfer.locate(self.root, entry.path) for entry in entries if entry.kind == "dir"]
            container.reclaim(lambda: above + within)

    def is_ours(self) -> bool:
        ours = (read_json(self._folder.workdir_record)["path"], self._folder.root)
        return bool(read_json(self._folder.settings)["home_is_ours"]) or any(is_within(self.root, top) for top in ours)


def digest(path: str) -> str:
    if os.path.islink(path):
        return "link " + os.readlink(path)
    if not os.path.isfile(path):
        return "folder" if os.path.isdir(path) else "special"
    hashed = hashlib.sha256()
    with open(path, "rb") as file:
        for block in iter(lambda: file.read(1 << 20), b""):
            hashed.update(block)
    return hashed.hexdigest()


def take_back(folder: NodeFolder) -> None:
    """Delete the files that we uploaded and that nobody has changed since."""
    with contextlib.suppress(FileNotFoundError):
        names = [name for name in os.listdir(folder.manifests) if not _used_by_another_cluster(folder, name)]
        manifests = [_read_manifest(f"{folder.manifests}/{name}") for name in names]
        for root, manifest in sorted(manifests, key=lambda found: found[0], reverse=True):
            _remove_unchanged(root, manifest)


def _used_by_another_cluster(folder: NodeFolder, manifest: str) -> bool:
    """One on a host that shares this home, which found the files in place. Node ids are CLUSTER-RANK."""
    parent, cluster = os.path.dirname(folder.root), folder.id.rpartition("-")[0]
    others = (node for node in os.listdir(parent) if node.rpartition("-")[0] != cluster)
    return any(os.path.exists(f"{NodeFolder(node, folder.home).manifests}/{manifest}") for node in others)


def _remove_unchanged(root: str, manifest: dict[str, tuple[Entry, Entry | None]]) -> int:
    removed = 0
    for relative in sorted(manifest, reverse=True):
        path, (sent, placed) = transfer.locate(root, relative), manifest[relative]
        with contextlib.suppress(OSError):
            if sent.kind == "dir":
                os.rmdir(path)
            elif _describe(path, relative) == placed:
                os.unlink(path)
                removed += 1
    return removed


def _describe(path: str, relative: str) -> Entry | None:
    try:
        return transfer.describe(path, relative)
    except (FileNotFoundError, NotADirectoryError):
        return None


def _line(value: Iterable[Any]) -> bytes:
    return json.dumps(value).encode() + b"\n"


def _read_manifest(path: str) -> tuple[str, dict[str, tuple[Entry, Entry | None]]]:
    root, manifest = "", {}
    # A last line that was cut short only means that its file is sent again.
    with contextlib.suppress(FileNotFoundError, ValueError), open(path, "rb") as file:
        root = json.loads(file.readline())[0]
        for line in file:
            sent, placed = json.loads(line)
            manifest[sent[0]] = (Entry(*sent), Entry(*placed) if placed else None)
    return root, manifest
