"""Reads ignore files: git's as git does, and a .skyignore however it was saved."""

import codecs

from skytui.reader.nodes import Place
from skytui.reader.pasted import BLANKS, INVISIBLES
from skytui.reader.report import Report
from skytui.reader.text import MAX_VALUES, decode, read_bytes, refuse_binary, within_limits

LONGEST_LINE = 4096


def read_gitignore(path: str) -> bytes:
    content = read_bytes(path, Place(path), Report())
    # Git cannot read the UTF-16 that PowerShell's `>` writes, but its writer still means those files to stay here.
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in content[:4]:
        content = decode(content).encode()
    elif b"\r\0\n\0" in content:  # A line that its `>>` has added to a file in UTF-8.
        content = content.replace(b"\0", b"")
    refuse_binary(content, Place(path), Report())
    _lines_within_limits(decode(content), path)
    return content.removeprefix(codecs.BOM_UTF8)


def read_skyignore(path: str) -> bytes:
    content = read_bytes(path, Place(path), Report())
    refuse_binary(content, Place(path), Report())
    text, patterns = decode(content), []
    for number, line in enumerate(_lines_within_limits(text, path), 1):
        pattern = line.strip(f" \t{BLANKS}{INVISIBLES}")
        if "\ufffd" in pattern and not pattern.startswith("#"):
            raise Report().fatal(Place(path, number), "This pattern is not valid UTF-8.", "Save the file as UTF-8.")
        escapes_a_space = pattern.endswith("\\") and f"{pattern} " in line
        patterns.append(f"{pattern} " if escapes_a_space else pattern)
    return "\n".join(patterns).encode()


def _lines_within_limits(text: str, path: str) -> list[str]:
    lines = within_limits(text, path, Report(), MAX_VALUES).split("\n")
    for number, line in enumerate(lines, 1):
        if len(line) > LONGEST_LINE:
            message = f"This line has more than {LONGEST_LINE:,} characters."
            raise Report().fatal(Place(path, number), message, "Give each pattern a line of its own.")
    return lines
