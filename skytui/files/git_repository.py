"""Reads a git repository's excludes and index from its folder, so that git need not be installed."""

import contextlib
import os
import re
import struct
from functools import cached_property

from skytui.files.ignore_files import read_gitignore
from skytui.files.ignore_rules import composed

_INDEX_HEADER = struct.Struct(">4sII")
_STAT_BYTES = 40
_EXTENDED_FLAG = 0x4000


class Repository:
    def __init__(self, git_dir: str) -> None:
        self._git_dir = git_dir
        # A linked work tree has its own index, and shares the rest.
        self._common_dir = os.path.join(git_dir, os.fsdecode(_read(f"{git_dir}/commondir").strip()))
        user_dir = os.path.join(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "git")
        self._config = {"core.excludesfile": f"{user_dir}/ignore"}
        for path in (f"{user_dir}/config", os.path.expanduser("~/.gitconfig"), f"{self._common_dir}/config"):
            self._config |= _read_config(path)
        self.fold_case = self._is_on("core.ignorecase")
        self.composes = self._is_on("core.precomposeunicode")  # As on macOS, whose file names may hold either form.

    @classmethod
    def at(cls, folder: str) -> "Repository | None":
        git_dir = os.path.join(folder, pointer_in(os.path.join(folder, ".git")) or ".git")
        return cls(git_dir) if os.path.isfile(f"{git_dir}/HEAD") else None

    def excludes(self, top: str) -> bytes:
        """Return the user's global patterns, then those of info/exclude, which win."""
        users = os.path.join(top, os.path.expanduser(self._config["core.excludesfile"]))
        paths = (users, f"{self._common_dir}/info/exclude")
        return b"\n".join(read_gitignore(path) for path in paths if os.path.isfile(path) and os.access(path, os.R_OK))

    def tracks(self, path: bytes) -> bool:
        """Return whether the index holds this path, or something below it."""
        spellings = {path, composed(path)} if self.composes else (path,)
        return any((each.lower() if self.fold_case else each) in self._tracked for each in spellings)

    def _is_on(self, key: str) -> bool:
        return self._config.get(key, "").lower() in ("true", "yes", "on", "1")

    @cached_property
    def _tracked(self) -> set[bytes]:
        hash_bytes = 32 if self._config.get("extensions.objectformat") == "sha256" else 20
        paths: list[bytes] = []
        with contextlib.suppress(struct.error, ValueError, IndexError):  # A damaged index counts as an empty one.
            paths = _read_index(self._git_dir, "index", hash_bytes)
        tracked: set[bytes] = set()
        for path in map(bytes.lower, paths) if self.fold_case else paths:
            while path and path not in tracked:
                tracked.add(path)
                path = path.rpartition(b"/")[0]
        return tracked


def pointer_in(path: str) -> str | None:
    """Return where the `.git` file of a submodule or a linked work tree says that its repository is."""
    found = re.match(rb"gitdir: *([^\r\n\0]+)", _read(path))
    return os.fsdecode(found[1]) if found else None


def _read(path: str) -> bytes:
    with contextlib.suppress(OSError, ValueError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file.read()
    return b""


def _read_config(path: str, depth: int = 0) -> dict[str, str]:
    values: dict[str, str] = {}
    section = ""
    for line in os.fsdecode(_read(path)).splitlines():
        if header := re.match(r"\ufeff?\s*\[([^\]]*)\]", line):
            section, line = header[1].strip().lower(), line[header.end() :]
        if setting := re.match(r'\s*([\w-]+)\s*(?:=\s*((?:"[^"]*"|[^"#;])*))?', line):
            key = f"{section}.{setting[1].lower()}"
            values[key] = "true" if setting[2] is None else setting[2].strip().replace('"', "")
            if key == "include.path" and depth < 3:
                values |= _read_config(os.path.join(os.path.dirname(path), os.path.expanduser(values[key])), depth + 1)
    return values


def _read_index(git_dir: str, name: str, hash_bytes: int) -> list[bytes]:
    """Return the paths of an index of version 2, 3 or 4. The format is in gitformat-index(5)."""
    data = _read(f"{git_dir}/{name}")
    signature, version, count = _INDEX_HEADER.unpack_from(data)
    if signature != b"DIRC":
        return []
    paths, path, offset = [], b"", _INDEX_HEADER.size
    for _ in range(count):
        flags_at = offset + _STAT_BYTES + hash_bytes
        start = flags_at + (4 if data[flags_at] << 8 & _EXTENDED_FLAG else 2)
        if version == 4:  # Each path is told as a change to the one before.
            dropped, start = _read_varint(data, start)
            end = data.index(b"\0", start)
            path, offset = path[: len(path) - dropped] + data[start:end], end + 1
        else:
            end = data.index(b"\0", start)
            path, offset = data[start:end], offset + (end - offset + 8 & ~7)
        paths.append(path)
    while name == "index" and offset + 8 <= len(data) - hash_bytes:
        extension, size = struct.unpack_from(">4sI", data, offset)
        body, offset = data[offset + 8 : offset + 8 + size], offset + 8 + size
        if extension == b"link" and any(body[:hash_bytes]):  # A split index holds only the changes to a shared one.
            deleted = _read_bitmap(body[hash_bytes:])
            shared = _read_index(git_dir, f"sharedindex.{body[:hash_bytes].hex()}", hash_bytes)
            paths += [path for number, path in enumerate(shared) if not deleted >> number & 1]
    return paths


def _read_varint(data: bytes, offset: int) -> tuple[int, int]:
    value = data[offset] & 0x7F
    while data[offset] & 0x80:
        offset += 1
        value = (value + 1) << 7 | data[offset] & 0x7F
    return value, offset + 1


def _read_bitmap(data: bytes) -> int:
    """Decode an EWAH bitmap, where each marker word gives a run of equal words and a count of literal ones."""
    size, count = struct.unpack_from(">II", data)
    words = struct.unpack_from(f">{count}Q", data, 8)
    bits = position = index = 0
    while index < count:
        marker = words[index]
        run, literals = min((marker >> 1 & 0xFFFFFFFF) * 64, size + 64), marker >> 33
        bits |= ((1 << run) - 1) * (marker & 1) << position
        position += run
        for word in words[index + 1 : index + 1 + literals]:
            bits |= word << position
            position += 64
        index += 1 + literals
    return bits
