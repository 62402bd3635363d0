"""Plain aligned columns, which read well in a terminal and split well in awk."""

import functools
import sys
import unicodedata
from collections.abc import Iterator, Sequence
from typing import TextIO

from skytui.sanitise import one_line
from tui.commands.base.console import styled

_STATUS_STYLES = {
    **dict.fromkeys(("UP", "READY", "IN_USE", "RUNNING", "SUCCEEDED"), "green"),
    **dict.fromkeys(("LAUNCHING", "STOPPING", "TERMINATING", "PENDING", "SETTING_UP"), "yellow"),
    **dict.fromkeys(("CREATING", "DELETING", "STARTING", "RECOVERING", "ENDING", "UNKNOWN"), "yellow"),
    **dict.fromkeys(("FAILED", "FAILED_SETUP", "FAILED_NO_RESOURCE", "UNREACHABLE", "LOST", "NOT_READY"), "red"),
}


def print_table(headings: Sequence[str], rows: Sequence[Sequence[object]], stream: TextIO | None = None) -> None:
    stream = stream or sys.stdout
    stream.write("".join(_lines(headings, rows, stream)))
    stream.flush()


def _lines(headings: Sequence[str], rows: Sequence[Sequence[object]], stream: TextIO) -> Iterator[str]:
    cells = [[("" if cell is None else one_line(str(cell))) or "-" for cell in row] for row in (headings, *rows)]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    status = headings.index("STATUS") if "STATUS" in headings else None
    coloured = functools.cache(lambda cell, state: styled(cell, _STATUS_STYLES.get(state, ""), stream))
    for number, row in enumerate(cells):
        padded = [cell + " " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)]
        if number and status is not None:
            padded[status] = coloured(padded[status], row[status])
        line = "  ".join(padded).rstrip()
        yield (line if number else styled(line, "bold", stream)) + "\n"


def _width(text: str) -> int:
    return len(text) if text.isascii() else sum(1 + (unicodedata.east_asian_width(each) in "WF") for each in text)
