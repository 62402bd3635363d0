"""Describes a local file or folder by content. A file that has not changed since the last time is not read again."""

import contextlib
import os
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct

from skytui.files import uploads
from skytui.files.listing import list_tree
from skytui.files.replacing import replace_file
from skytui.home import Home
from skytui.model.errors import BadInput
from skytui.model.requests import Caller
from skytui.model.snapshot import Snapshot
from skytui.sanitise import one_line
from skytui.trees import sending, store
from skytui.trees.entries import DRAFT_PREFIX, Entry, is_log, locate
from skytui.trees.store import Item

_ROUNDS = 4
_PAUSE = 0.25
_SETTLED_NS = 2 * 10**9  # A younger file may change again without its times changing.
_GIT_LIMIT = 30


class _Cache(Struct, array_like=True):
    digests: dict[bytes, tuple[int, int, int, int, str]] = {}  # By path: size, times, inode and SHA-256.
    snapshot: Snapshot | None = None


class Scan(NamedTuple):
    snapshot: Snapshot
    items: list[Item]
    manifest: bytes
    replaced: dict[str, str]  # These items are read from another path than their own.

    def path_of(self, item: Item) -> str:
        return self.replaced.get(item.path) or locate(self.snapshot.root, item.path)


def record(source: str, home: Home, caller: Caller, keep: Callable[[Scan], object], *, whole: bool = False) -> Snapshot:
    """Scan `source`, and let `keep` read its contents. Both are done again if a file changes meanwhile.

    With `whole`, no ignore rule applies, as for `cp`.
    """
    for attempt in range(_ROUNDS):
        time.sleep(_PAUSE * attempt)
        try:
            scan = _scan(source, home, caller, whole)
            keep(scan)
        except sending.Changed as error:
            changed = str(error)
        else:
            return scan.snapshot
    fix = "Wait until it is whole." if whole else "Wait until it is whole, or list it in a .skyignore."
    raise BadInput(f"{changed} keeps changing while it is read.", fix=fix)


def _scan(source: str, home: Home, caller: Caller, whole: bool) -> Scan:
    if whole:
        listing = uploads.Listing(os.path.realpath(source), list_tree(source, ignore=False), {}, [])
    else:
        listing = uploads.listing(source, home)
    folder = home.cache / "digests"
    path, known, fresh = folder / store.digest_of(os.fsencode(listing.root))[:32], _Cache(), _Cache()
    with contextlib.suppress(OSError, msgspec.DecodeError):
        known = msgspec.msgpack.decode(path.read_bytes(), type=_Cache)
    items = list(_items(listing, known, fresh, watch=whole))
    manifest = store.encode(items)
    tree = store.digest_of(manifest)
    commit, dirty = (None, None) if whole else _git_state(listing.root, caller, tree, known.snapshot)
    left_out = tuple(map(one_line, listing.left_out))
    snapshot = Snapshot(tree=tree, root=listing.root, git_commit=commit, git_dirty=dirty, left_out=left_out)
    fresh.snapshot = msgspec.structs.replace(snapshot, root="")
    with contextlib.suppress(OSError):
        if fresh != known:
            _save(home, path, msgspec.msgpack.encode(fresh))
    replaced = {name: str(_save(home, folder / store.digest_of(data), data)) for name, data in listing.replaced.items()}
    return Scan(snapshot, items, manifest, replaced)


def _save(home: Home, path: Path, content: bytes) -> Path:
    home.create()
    path.parent.mkdir(parents=True, exist_ok=True)
    replace_file(path, content)
    return path


def _items(listing: uploads.Listing, known: _Cache, fresh: _Cache, *, watch: bool) -> Iterator[Item]:
    settled = time.time_ns() - _SETTLED_NS
    for entry in listing.entries:
        if DRAFT_PREFIX in entry.path:  # A download is under way there.
            continue
        if entry.kind != "file":
            yield Item(entry.path, entry.kind, entry.mode, 0, entry.link)
        elif entry.path in listing.replaced:
            yield Item(entry.path, "file", entry.mode, entry.size, store.digest_of(listing.replaced[entry.path]))
        else:
            # Two files may have the same size and time, but not the same inode and time of last change as well.
            name, stamp = os.fsencode(entry.path), (entry.size, entry.mtime_ns, entry.ctime_ns, entry.inode)
            cached = known.digests.get(name)
            if not cached or cached[:4] != stamp:
                cached = (*stamp, _digest(locate(listing.root, entry.path), entry, watch=watch))
            if entry.ctime_ns < settled:
                fresh.digests[name] = cached
            yield Item(entry.path, "file", entry.mode, entry.size, cached[4])


def _digest(path: str, entry: Entry, *, watch: bool) -> str:
    try:
        with open(path, "rb", buffering=0) as file:
            if watch and sending.is_being_written(file, path):
                raise sending.Changed(path)
            digest = next(piece.digest for piece in sending.read_file(file, entry) if piece.digest)
            if not sending.is_still(file, entry, digest, grows=is_log(path)):
                raise sending.Changed(path)
            return digest
    except FileNotFoundError:  # Editors' temporary files come and go.
        raise sending.Changed(path) from None
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.", fix="Make it readable, or ignore it.") from error


def _git_state(root: str, caller: Caller, tree: str, last: Snapshot | None) -> tuple[str | None, bool | None]:
    """Return the commit that is checked out, and whether the folder differs from it. Neither is worth an error."""
    git = shutil.which("git", path=caller.path or None)
    if (
        not git
        or not os.path.isdir(root)
        or not any((each / ".git").exists() for each in (Path(root), *Path(root).parents))
    ):
        return None, None

    def ask(*arguments: str) -> bytes:
        command = [git, "--no-optional-locks", "-c", "core.fsmonitor=false", "-C", root, *arguments]
        variables = {"HOME": caller.home, "PATH": caller.path}
        return subprocess.run(
            command, env=variables, timeout=_GIT_LIMIT, input=b"", capture_output=True, check=True
        ).stdout

    try:
        commit = ask("rev-parse", "--verify", "HEAD").decode().strip()
        if last and (last.tree, last.git_commit) == (tree, commit):
            return commit, last.git_dirty
        return commit, bool(ask("status", "--porcelain", "--", "."))
    except (OSError, subprocess.SubprocessError):
        return None, None
