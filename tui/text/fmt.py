"""Styled lines of text. All that the app draws goes through `span`, so outside text is inert and never markup.

Styles name the terminal's sixteen colours, which each theme maps to its own.
"""

import re
from collections.abc import Iterable, Sequence

from rich.cells import cell_len, chop_cells, set_cell_size
from rich.segment import Segment
from rich.style import Style

from skytui.sanitise import one_line, plain

Line = list[Segment]

TEXT = Style()
BOLD = Style(bold=True)
MUTED = Style(color="bright_black")
ACCENT = Style(color="blue")
HEADING = Style(color="blue", bold=True)
GOOD = Style(color="green")
BUSY = Style(color="cyan")
WARN = Style(color="yellow")
BAD = Style(color="red")
MARK = Style(color="magenta", bold=True)
CHOSEN = Style(color="blue", bold=True, reverse=True)

_WORD = re.compile(r"\S+\s*|\s+")


def span(text: str, style: Style = TEXT) -> Segment:
    return Segment(one_line(text), style)


def line(text: str, style: Style = TEXT) -> Line:
    return [span(text, style)] if text else []


def width_of(parts: Line) -> int:
    return sum(cell_len(part.text) for part in parts)


def text_of(parts: Line) -> str:
    return "".join(part.text for part in parts)


def clip(parts: Line, width: int) -> Line:
    """Cut a line to at most `width` cells, ending in an ellipsis if it was longer."""
    if width_of(parts) <= width:
        return parts
    kept: Line = []
    for part in parts:
        length = cell_len(part.text)
        if length >= width:
            return [*kept, Segment(set_cell_size(part.text, width - 1) + "…", part.style)] if width > 0 else kept
        kept.append(part)
        width -= length
    return kept


def fit(parts: Line, width: int, *, right: bool = False) -> Line:
    """Pad or cut a line to exactly `width` cells."""
    spare = width - width_of(parts)
    if spare <= 0:
        return clip(parts, width)
    padding = Segment(" " * spare, TEXT)
    return [padding, *parts] if right else [*parts, padding]


def centre(parts: Line, width: int) -> Line:
    return [span(" " * ((width - width_of(parts)) // 2)), *parts]


def join(pieces: Iterable[Line], separator: str, style: Style = MUTED) -> Line:
    joined: Line = []
    for piece in filter(None, pieces):
        joined += [span(separator, style), *piece] if joined else piece
    return joined


def flow(pieces: Iterable[Line], width: int, separator: str = "  ") -> list[Line]:
    """Lay the pieces out side by side, on as many lines as they need."""
    lines: list[Line] = []
    for piece in pieces:
        if lines and width_of(lines[-1]) + len(separator) + width_of(piece) <= width:
            lines[-1] = join([lines[-1], piece], separator)
        else:
            lines.append(clip(piece, width))
    return lines


def wrap(text: str, width: int, style: Style = TEXT, lead: Line | None = None) -> list[Line]:
    """Break text between words. `lead` starts the first line, and the others are indented to match."""
    lead = lead or []
    indent = width_of(lead)
    space = max(8, width - indent)
    rows: list[str] = []
    for paragraph in plain(text).split("\n"):
        rows.append("")
        for word in _WORD.findall(paragraph):
            if cell_len(rows[-1] + word.rstrip()) <= space:
                rows[-1] += word
            elif cell_len(word.rstrip()) <= space:
                rows.append(word)
            else:
                rows[-1:] = chop_cells(rows[-1] + word, space)
    hanging = line(" " * indent)
    return [[*(hanging if index else lead), span(row.rstrip(), style)] for index, row in enumerate(rows)]


def error(text: str, width: int) -> list[Line]:
    """Return an error's lines, or none for an empty text."""
    return wrap(text, width, BAD, line("✗ ", BAD)) if text else []


def warning(text: str, width: int, style: Style = WARN) -> list[Line]:
    return wrap(text, width, style, line("! ", WARN)) if text else []


def abridge(lines: list[Line], most: int, width: int, key: str) -> list[Line]:
    """Keep at most `most` lines. If some are left out, the last says that `key` shows them."""
    if len(lines) <= most:
        return lines
    return [*lines[: most - 1], clip(lines[most - 1], width - 12) + line(f" {key}: more", MUTED)]


def fold(parts: Line, width: int) -> list[Line]:
    """Break one line into rows of `width` cells, regardless of words."""
    length = width_of(parts)
    return [parts] if length <= width or width < 1 else list(Segment.divide(parts, range(width, length + width, width)))


def facts(pairs: Sequence[tuple[str, str | Line]], width: int) -> list[Line]:
    """Lay out labels beside their values, leaving out those that have none."""
    label_width = max((len(label) for label, value in pairs if value), default=0) + 2
    lines: list[Line] = []
    for label, value in pairs:
        lead = line(label.ljust(label_width), MUTED)
        if value:
            lines += wrap(value, width, lead=lead) if isinstance(value, str) else [lead + value]
    return lines


def columns(rows: Sequence[Sequence[Line]], width: int) -> list[Line]:
    """Align cells in columns, leaving out the columns that are empty."""
    widths = [max(map(width_of, column)) for column in zip(*rows, strict=True)]
    fitted = ((fit(cell, space) for cell, space in zip(row, widths, strict=True) if space) for row in rows)
    return [clip(join(cells, "  ", TEXT), width) for cells in fitted]
