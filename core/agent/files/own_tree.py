"""Builds sky_workdir/.jobs/ID for a job whose files would disturb another one.

Its uploads are real copies, since Python follows a linked script into the other tree. What skytui did not upload, such
as environments and data, is linked in, unless a running job has written it or it is an output of either job.
"""

from __future__ import annotations

import contextlib
import glob
import os
import shutil
import time
from itertools import islice
from typing import Collection, NamedTuple

from skytui.trees.entries import DRAFT_PREFIX, Entry, child, walk
from skytui.trees.store import Item, Store

from ..base.deletion import mount_points
from ..base.folder import AgentError, NodeFolder, is_locked, is_within, list_folder, remove_file, try_lock, write_file
from . import output_patterns
from .merge import Merge, is_cache, write_file_of
from .uploaded import Placed, Uploaded, look_at

TREES = ".jobs"
_WHOLE_TREES = 10  # Older trees lose their copies of the upload, and keep all that their jobs wrote.
_SEARCHED = 2000  # So many entries of a folder are searched for a running job's writes.


class OtherJobs(NamedTuple):
    """Says when other jobs ran in the workdir, in seconds before now, since the nodes' clocks may differ."""

    busy_for: float | None  # When the oldest job that still runs began.
    same_command: list[list[float]]  # When each earlier job with the same `run` began and ended.


class OwnTree:
    def __init__(self, folder: NodeFolder, job_id: int, shared: str, outputs: Collection[str]) -> None:
        self._folder = folder
        self._id = job_id
        self._shared = shared
        self.root = f"{shared}/{TREES}/{job_id}"
        self._outputs = [each.split("/") for each in outputs if not output_patterns.is_outside(each)]
        self._real_shared, self._mounted = os.path.realpath(shared), mount_points()
        self._busy_since: float = float("inf")
        self._earlier_runs: list[list[float]] = []
        self.not_linked: list[str] = []

    def build(
        self, items: list[Item], store: Store, merge: Merge, uploaded: Uploaded, others: OtherJobs, given: set[str]
    ) -> None:
        """`merge` is what the upload would do to the shared tree. The user has mounted or copied `given` there."""
        now = time.time()
        self._busy_since = self._busy_since if others.busy_for is None else (now - others.busy_for) * 10**9
        self._earlier_runs = [[(now - age) * 10**9 for age in run] for run in others.same_command]
        _prune(self._folder)
        os.makedirs(self.root, exist_ok=True)
        write_file(f"{self._shared}/{TREES}/.gitignore", b"*\n")
        os.makedirs(self._folder.own_trees, exist_ok=True)
        try_lock(f"{self._folder.own_trees}/{self._id}.lock")  # It is held for as long as the job's processes live.
        record = self._copy_upload(items, store, merge)
        Uploaded(f"{self._folder.own_trees}/{self._id}", self.root).save(record)
        self._link_the_rest([path for path in record if record[path].kind == "dir"], uploaded, given)

    def share_what_setup_made(self) -> None:
        """Link what setup created into the shared tree, where later jobs look for environments and data."""
        uploaded = Uploaded(f"{self._folder.own_trees}/{self._id}").files
        for name in os.listdir(self.root) if uploaded else ():  # Only the node that built the tree has its record.
            if name not in uploaded and name != "__pycache__" and not os.path.islink(f"{self.root}/{name}"):
                with contextlib.suppress(OSError):
                    if _has_only_folders(f"{self.root}/{name}"):
                        shutil.copytree(f"{self.root}/{name}", f"{self._shared}/{name}")
                    else:
                        os.symlink(f"{TREES}/{self._id}/{name}", f"{self._shared}/{name}")

    def _copy_upload(self, items: list[Item], store: Store, merge: Merge) -> dict[str, Placed]:
        record, edited, now = {"": Placed("dir", 0o700, "", None)}, set(merge.edited), time.time_ns()
        for item in items[1:]:
            path = f"{self.root}/{item.path}"
            if item.path.rpartition("/")[0] not in record:
                continue
            if item.path in merge.links or self._is_mount(item.path):
                if any(is_within(each.path, item.path) for each in merge.writes):
                    raise AgentError(f"Changed files lie in the mount at {item.path}. Pass --in-place or --replace.")
                self._link(item.path)
            elif item.kind == "dir":
                os.mkdir(path, item.mode | 0o700)
                record[item.path] = Placed("dir", item.mode, "", [0, 0])
            elif item.kind == "link":
                os.symlink(item.content, path)
            elif item.path in edited and not is_cache(item.path) and self._is_settled_file(item.path):
                shutil.copy2(f"{self._shared}/{item.path}", path)  # An earlier setup or a person has edited it.
            else:
                write_file_of(item, store, path, now)
                stamp = None if self._match(item.path) == "output" else [item.size, os.stat(path).st_mtime_ns]
                record[item.path] = Placed("file", item.mode, item.content, stamp)
        return record

    def _link_the_rest(self, folders: list[str], uploaded: Uploaded, given: set[str]) -> None:
        while folders:
            parent = folders.pop()
            present = look_at(self._real_shared, parent)
            names = []
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):  # A running job may move it meanwhile.
                names = os.listdir(f"{self._shared}/{parent}") if present and present.kind == "dir" else []
            for name in names:
                path = child(parent, name)
                # Python would take the other tree's bytecode for that of a file with the same size and time.
                is_private = path == TREES or name == "__pycache__" or name.startswith(DRAFT_PREFIX)
                entry = None if is_private or os.path.lexists(f"{self.root}/{path}") else look_at(self._shared, path)
                if entry and self._bring(entry, uploaded.files.get(path), is_given=path in given):
                    folders.append(path)

    def _bring(self, entry: Entry, placed: Placed | None, *, is_given: bool) -> bool:
        """Give the job one entry of the shared tree. Return True for a folder whose entries are to be decided too."""
        if not (placed or is_given) and self._is_from_an_earlier_run(entry):
            self._outputs.append(glob.escape(entry.path).split("/"))
        path, role = entry.path, self._match(entry.path)
        role = "" if role == "above" and entry.kind != "dir" else role
        if placed and entry.kind == placed.kind != "dir":  # It belongs to another upload.
            return False
        from_setup = entry.link.startswith(f"{TREES}/")
        is_busy = not is_given and not from_setup and self._is_busy(entry)
        if not (is_busy or placed or is_given) and self._is_for_results(entry):
            os.makedirs(f"{self.root}/{path}")
            return True
        if self._is_mount(path) or not (is_busy or placed or (role and entry.kind != "link")):
            self._link(path)
        elif entry.kind == "dir":
            if role and not is_busy:
                os.makedirs(f"{self.root}/{path}")
            return True
        elif is_busy:
            self.not_linked.append(path)
        elif entry.kind == "file":
            os.makedirs(os.path.dirname(f"{self.root}/{path}"), exist_ok=True)
            shutil.copy2(f"{self._shared}/{path}", f"{self.root}/{path}")
        elif entry.kind == "link":
            self._link(path)
        return False

    def _link(self, path: str) -> None:
        """Link to the shared tree with a relative path, which also works inside a container."""
        os.makedirs(os.path.dirname(f"{self.root}/{path}"), exist_ok=True)
        os.symlink("../" * (path.count("/") + 2) + path, f"{self.root}/{path}")

    def _is_busy(self, entry: Entry) -> bool:
        path = f"{self._shared}/{entry.path}"
        if self._busy_since == float("inf"):
            return False
        with contextlib.suppress(OSError):
            inside = islice(walk(path), _SEARCHED) if entry.kind == "dir" and not self._is_mount(entry.path) else ()
            return os.lstat(path).st_ctime_ns > self._busy_since or any(
                each.ctime_ns > self._busy_since and not is_cache(each.path) for each in inside
            )
        return False

    def _is_from_an_earlier_run(self, entry: Entry) -> bool:
        """Tell whether the same command wrote this before, and so will again. Environments and big data are exempt."""
        path = f"{self._shared}/{entry.path}"
        if not self._earlier_runs or self._match(entry.path) == "output" or self._is_mount(entry.path):
            return False
        with contextlib.suppress(OSError):
            inside = list(islice(walk(path), _SEARCHED))
            if len(inside) < _SEARCHED and not any(each.path in ("pyvenv.cfg", "conda-meta") for each in inside):
                changes = [each.ctime_ns for each in inside if each.kind == "file" and not is_cache(each.path)]
                is_theirs = any(began <= at <= ended for at in changes for began, ended in self._earlier_runs)
                return is_theirs and sum(each.size for each in inside) < shutil.disk_usage(self.root).free / 4
        return False

    def _is_for_results(self, entry: Entry) -> bool:
        """Tell whether this is a folder without files, as from `mkdir ckpt`, of which each job gets its own."""
        return (
            entry.kind == "dir" and not self._is_mount(entry.path) and _has_only_folders(f"{self._shared}/{entry.path}")
        )

    def _is_settled_file(self, path: str) -> bool:
        entry = look_at(self._shared, path)
        return bool(entry and entry.kind == "file" and not self._is_busy(entry))

    def _is_mount(self, path: str) -> bool:
        return f"{self._real_shared}/{path}" in self._mounted

    def _match(self, path: str) -> str:
        """Return "output" for a requested output or a part of one, "above" for a folder that holds one, or else ""."""
        roles = {output_patterns.role(path.split("/"), each) for each in self._outputs}
        return "output" if "output" in roles else max(roles, default="")


def _has_only_folders(path: str) -> bool:
    with contextlib.suppress(OSError):
        return all(each.kind == "dir" for each in walk(path))
    return False


def _prune(folder: NodeFolder) -> None:
    for job_id in sorted(map(int, filter(str.isdigit, list_folder(folder.own_trees))))[:-_WHOLE_TREES]:
        record = f"{folder.own_trees}/{job_id}"
        if not is_locked(f"{record}.lock"):
            Uploaded(record).remove_untouched()
            remove_file(record)
            remove_file(f"{record}.lock")
