"""Reads a text file, whichever Unicode encoding and line ends it was saved with."""

import os
import select
import stat
from json import detect_encoding

from skytui.reader.nodes import Place
from skytui.reader.paths import as_on_disk, suggest_files
from skytui.reader.report import Report

MAX_FILE_BYTES = 32 << 20
MAX_LINES = 1_000_000
MAX_VALUES = 100_000  # With aliases expanded.
WRITER_WAIT = 2.0  # Seconds for which a named pipe may have nothing at its other end.

_SNIFFED_BYTES = 8192
_LINE_ENDS = ("\r\r\n", "\r\n", "\r")
_RARE_LINE_ENDS = ("\x85", "\u2028", "\u2029")  # In a file that has usual ones, these are part of a value.


def read_text(path: str, report: Report, source: str | None = None) -> str:
    place = Place(source or path)
    data = read_bytes(path, place, report)
    refuse_binary(data, place, report)
    try:
        return decode(data, "strict")
    except UnicodeDecodeError as error:
        before = normalise(error.object[: error.start].decode(error.encoding))
        message = f"The file is not valid {error.encoding.upper()} text."
        raise report.fatal(place_in(before, len(before), place.source), message, "Save it as UTF-8.") from None


def decode(data: bytes, errors: str = "replace") -> str:
    """Decode UTF-8, or UTF-16 or UTF-32 as PowerShell and Notepad write them. Code pages cannot be detected."""
    return data.decode(detect_encoding(data), errors)


def read_bytes(path: str, place: Place, report: Report) -> bytes:
    try:
        # Without O_NONBLOCK, opening a named pipe waits for a writer for ever.
        with open(as_on_disk(path), "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
            is_pipe = stat.S_ISFIFO(os.fstat(file.fileno()).st_mode)
            was_silent = is_pipe and not select.select([file], [], [], WRITER_WAIT)[0]
            os.set_blocking(file.fileno(), True)
            data = file.read(MAX_FILE_BYTES + 1)
    except (FileNotFoundError, NotADirectoryError):
        raise report.fatal(place, "No such file.", suggest_files(path)) from None
    except IsADirectoryError:
        raise report.fatal(place, "This is a folder.", "Name a file in it.") from None
    except OSError as error:
        raise report.fatal(place, f"Cannot read this file: {error.strerror}.") from None
    except ValueError:
        raise report.fatal(place, "This is not a valid file name.") from None
    if was_silent and not data:
        raise report.fatal(place, "This is a pipe, and nothing was written to it.", "Start its writer first.")
    if len(data) > MAX_FILE_BYTES:
        raise too_large(place, report)
    return data


def refuse_binary(data: bytes, place: Place, report: Report) -> None:
    if "\0" in decode(data[:_SNIFFED_BYTES]):
        raise report.fatal(place, "This is a binary file, not text.", "Check its name, or save it as UTF-8.")


def too_large(place: Place, report: Report) -> Exception:
    return report.fatal(place, f"The file is larger than {MAX_FILE_BYTES >> 20} MB.", "Keep data in files of its own.")


def normalise(text: str) -> str:
    """Return the text with Unix line ends, and without byte-order marks or a DOS end-of-file mark."""
    for line_end in _LINE_ENDS if "\n" in text or "\r" in text else _RARE_LINE_ENDS:
        text = text.replace(line_end, "\n")
    return text.lstrip("\ufeff").replace("\n\ufeff", "\n").removesuffix("\x1a")


def within_limits(text: str, source: str, report: Report, lines: int = MAX_LINES) -> str:
    """Return the text normalised, or raise if it is too large."""
    if len(text) > MAX_FILE_BYTES:
        raise too_large(Place(source), report)
    text = normalise(text)
    if text.count("\n") > lines:
        raise report.fatal(Place(source), f"The file has more than {lines:,} lines.", "Split it.")
    return text


def place_in(text: str, index: int, source: str) -> Place:
    return Place(source, text.count("\n", 0, index) + 1, index - text.rfind("\n", 0, index))
