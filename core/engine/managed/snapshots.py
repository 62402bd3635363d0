"""Keeps a task's local files as they were at its submission. Each content is stored once, and trees link to it."""

import hashlib
import os
import shutil
from collections.abc import Collection
from pathlib import Path
from secrets import token_hex

import msgspec

from skytui.files import uploads
from skytui.files.entries import Entry, locate
from skytui.home import Home
from skytui.model.errors import BadInput, EngineError

_BLOCK = 1 << 20


class Snapshots:
    """It blocks, and is not safe from two threads at once."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._objects = home.snapshots / "objects"
        self._trees = home.snapshots / "trees"

    def take(self, source: str) -> str:
        """The path of a copy of what an upload of `source` would send."""
        if Path(source).is_relative_to(self._home.received):  # A client has sent it as one.
            return source
        root, entries = uploads.listing(source, self._home)[:2]
        try:
            for folder in (self._objects, self._trees):
                folder.mkdir(parents=True, exist_ok=True)
            objects = {
                entry.path: self._keep(locate(root, entry.path), entry) for entry in entries if entry.kind == "file"
            }
            described = [
                (os.fsencode(e.path), e.kind, e.mode, os.fsencode(e.link), objects.get(e.path)) for e in entries
            ]
            tree = self._trees / hashlib.sha256(msgspec.msgpack.encode(described)).hexdigest()[:32]
            # Under its own name, which a bucket that is filled from several sources keeps.
            copy = tree / (os.path.basename(source) or "root")
            if not os.path.lexists(copy):
                build_tree(copy, entries, self._objects, objects)
        except OSError as error:
            if os.fsdecode(error.filename or "").startswith(root) and not root.startswith(str(self._home.root)):
                raise BadInput(f"Cannot read {error.filename}: {error.strerror}.") from error
            raise EngineError(
                f"Cannot keep a copy of {source} in {self._home.snapshots}: {error.strerror}.",
                fix="Make room there, or leave large files out with a .skyignore.",
            ) from error
        return str(copy)

    def collect(self, in_use: Collection[str]) -> None:
        """Delete all but these snapshots."""
        kept = {Path(path).parent for path in in_use}
        for tree in set(self._trees.glob("*")) - kept:
            shutil.rmtree(tree, ignore_errors=True)
        for stored in self._objects.glob("*"):
            if stored.stat().st_nlink == 1:
                stored.unlink()

    def _keep(self, path: str, entry: Entry) -> str:
        """Links share their mode, so that is part of an object's name."""
        with open(path, "rb") as file:
            name = f"{hashlib.file_digest(file, 'sha256').hexdigest()}-{entry.mode:o}"
            if (self._objects / name).exists():
                return name
            file.seek(0)
            draft, digest = self._objects / f"draft-{token_hex(4)}", hashlib.sha256()
            with draft.open("wb") as copy:
                while block := file.read(_BLOCK):
                    digest.update(block)  # Again, since the file may be changing.
                    copy.write(block)
        draft.chmod(entry.mode | 0o400)
        name = f"{digest.hexdigest()}-{entry.mode:o}"
        draft.rename(self._objects / name)
        return name


def build_tree(copy: Path, entries: list[Entry], store: Path, objects: dict[str, str]) -> None:
    """`objects` has each file's name in the store."""
    copy.parent.mkdir(parents=True, exist_ok=True)
    draft = f"{copy}.{token_hex(4)}"
    for entry in entries:
        path = locate(draft, entry.path)
        if entry.kind == "dir":
            os.mkdir(path)
            os.chmod(path, entry.mode | 0o700)
        elif entry.kind == "link":
            os.symlink(entry.link, path)
        else:
            _link(store / objects[entry.path], path)
    os.rename(draft, copy)


def _link(stored: Path, path: str) -> None:
    try:
        os.link(stored, path)
    except OSError:  # Too many links to the empty file, or a filesystem that has none.
        shutil.copy2(stored, path)
