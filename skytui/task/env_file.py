"""Files of NAME=value lines, for --env-file and --secret-file. No message quotes one."""

import os
import re

from skytui.reader.fields import read_string
from skytui.reader.nodes import Place, Scalar
from skytui.reader.pasted import point_out_pasted
from skytui.reader.report import Report
from skytui.reader.text import MAX_FILE_BYTES, MAX_VALUES, read_text, too_large, within_limits

_ASSIGNMENT = r"[^\S\n]*+(?:export[^\S\n]++)?([A-Za-z_][A-Za-z0-9_]*+)[^\S\n]*+(?:(=)|(?=#|\n))"
_VALUE = (
    r"""[^\S\n]*+(?:"((?:[^"\\]++|\\[\s\S])*+)"|'((?:[^'\\]++|\\[\s\S])*+)')[^\S\n]*+(?:#.*)?\n"""
    r"""|(?![^\S\n]*+["'])(.*)\n"""
)
_REFERENCE = r"\$\{([A-Za-z_][A-Za-z0-9_]*+)(?::-([^}$]*+))?\}"
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", '"': '"', "\\": "\\", "$": "$"}


def read_env_file(path: str, report: Report) -> dict[str, str | None]:
    """A name with no `=` takes the caller's value."""
    text = within_limits(read_text(os.path.expanduser(path), report, path), path, report, MAX_VALUES) + "\n"
    point_out_pasted(text, path, report)
    assignment, value_pattern = re.compile(_ASSIGNMENT), re.compile(_VALUE)
    values: dict[str, str | None] = {}
    lines: dict[str, int] = {}
    start, line, size = 0, 1, 0
    while start < len(text):
        place, end = Place(path, line, 1), text.index("\n", start) + 1
        if named := assignment.match(text, start):
            name, value = named[1], os.environ.get(named[1])
            if named[2] and (written := value_pattern.match(text, named.end())):
                value, end = _value(written, values, place, report), written.end()
            elif named[2]:
                report.error(place, f"The value of {name} does not end at a closing quote.", "Quote the whole value.")
            elif value is None:
                report.error(place, "This line has no '=', and names nothing in your environment.", "Write NAME=value.")
            if name in lines:
                report.note(place, f"{name} is also set on line {lines[name]}; the later value is used.")
            values[name] = value and read_string(Scalar(place, value), f"The value of {name}", report)
            lines[name] = line
            if (size := size + len(value or "")) > MAX_FILE_BYTES:
                raise too_large(place, report)
        elif text[start:end].strip()[:1] not in ("", "#"):
            report.error(place, "This line is not NAME=value.", "A name has only letters, digits and '_'.")
        line += text.count("\n", start, end)
        start = end
    return values


def _value(written: re.Match[str], earlier: dict[str, str | None], place: Place, report: Report) -> str:
    double, single, bare = written.groups()
    size = 0

    def expand(found: re.Match[str]) -> str:
        nonlocal size
        if found[1] is None:
            return _ESCAPES.get(found[0][1], found[0])
        value = earlier.get(found[1], os.environ.get(found[1]))
        if value is None and found[2] is None:
            report.note(place, "A ${...} here names no variable, so it is empty.", "Single quotes keep it as text.")
        if (size := size + len(value or "")) > MAX_FILE_BYTES:
            raise too_large(place, report)
        return value or found[2] or ""

    if single is not None:
        return single.replace("\\'", "'")
    if double is not None:
        return re.sub(rf"{_REFERENCE}|\\.", expand, double)
    return re.sub(_REFERENCE, expand, re.split(r"\s#", bare, maxsplit=1)[0].strip())
