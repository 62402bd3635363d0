"""Tells a damaged database from a sound one, without changing a byte of it."""

import contextlib
import sqlite3
import struct
from pathlib import Path

import msgspec

from skytui.model.errors import DatabaseDamaged

_CHECKED_WHOLE = 8 << 20  # Checking a larger file would delay each start, so its damage is found when it is read.
_WAL_HEADER, _FRAME_HEADER = 32, 24


def refusal(path: Path, cause: object) -> DatabaseDamaged:
    return DatabaseDamaged(
        f"{path} is damaged: {cause}. It is kept as it is, and clusters and jobs go on.",
        fix=f"`skytui orphans` lists this home's machines and ends them. For the other commands, move {path.name} and "
        f"any {path.name}-wal to another folder. Before you put a backup in their place, quit the app and stop the "
        "engine or its service.",
    )


def is_damage(error: BaseException | None) -> bool:
    garbled_text = isinstance(error, sqlite3.OperationalError) and "decode" in str(error)
    return garbled_text or _code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def is_out_of_space(error: BaseException | None) -> bool:
    """A quota that is used up comes as an I/O error."""
    return _code(error) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)


def _code(error: BaseException | None) -> int:
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


def stamp(path: Path) -> list[int]:
    """Return numbers that change when the user moves, repairs or replaces the database."""
    files = [each.stat() for each in (path, side_file(path, "-wal")) if each.exists()]
    return [number for each in files for number in (each.st_ino, each.st_size, each.st_mtime_ns)]


def side_file(path: Path, suffix: str) -> Path:
    return path.with_name(path.name + suffix)


def remember(path: Path, cause: str) -> None:
    """Note the damage for the next engine, which might not read the damaged part."""
    with contextlib.suppress(OSError):
        path.with_name("damage.json").write_bytes(msgspec.json.encode((cause, stamp(path))))


def check_files(path: Path) -> None:
    with contextlib.suppress(OSError, msgspec.DecodeError):
        note = path.with_name("damage.json")
        cause, stamped = msgspec.json.decode(note.read_bytes(), type=tuple[str, list[int]])
        if stamped == stamp(path):
            raise refusal(path, cause)
        note.unlink()
    wal = side_file(path, "-wal")
    if wal.exists() and _hides_commits(wal.read_bytes()):
        raise refusal(path, f"its latest changes, in {wal.name}, cannot be read")


def check_pages(path: Path, connection: sqlite3.Connection) -> None:
    if path.stat().st_size <= _CHECKED_WHOLE:
        finding = connection.execute("PRAGMA quick_check(1)").fetchone()[0]
        if finding != "ok":
            raise refusal(path, finding.splitlines()[-1])


def _hides_commits(wal: bytes) -> bool:
    """SQLite silently drops all from the first bad frame on. A power cut can tear only the last commit.

    The format is in https://sqlite.org/fileformat2.html#the_write_ahead_log.
    """
    if len(wal) <= _WAL_HEADER:
        return False
    magic, _, page_size = struct.unpack_from(">3I", wal)
    words = ">2I" if magic & 1 else "<2I"

    def adds_up(start: bytes, data: bytes, end: bytes) -> bool:
        first, second = struct.unpack(">2I", start)
        for one, other in struct.iter_unpack(words, data):
            first = (first + one + second) & 0xFFFFFFFF
            second = (second + other + first) & 0xFFFFFFFF
        return struct.pack(">2I", first, second) == end

    salt, checksum = wal[16:24], wal[24:32]
    if magic >> 1 != 0x377F0682 >> 1 or not adds_up(bytes(8), wal[:24], checksum):
        return True
    size, broken, committed = _FRAME_HEADER + page_size, False, False
    for frame in (wal[start : start + size] for start in range(_WAL_HEADER, len(wal) - size + 1, size)):
        sound = frame[8:16] == salt and adds_up(checksum, frame[:8] + frame[_FRAME_HEADER:], frame[16:24])
        if sound and committed:
            return True
        broken |= not sound
        committed |= broken and frame[8:16] == salt and any(frame[4:8])
        checksum = frame[16:24]
    return False
