"""Says what a YAML syntax error most likely means. It never quotes the file, where a line may hold a secret."""

import re

import yaml

from skytui.reader.nodes import Place

QUOTE_IT = "Put the value in quotes."


def explain(error: yaml.MarkedYAMLError, text: str, source: str) -> tuple[Place, str, str]:
    """Return the place, the cause and the fix."""
    lines = text.split("\n")
    fault, context = error.problem or "", error.context or ""
    at = _place(error.problem_mark, lines, source)
    start = _place(error.context_mark or error.problem_mark, lines, source)
    if "expected ':'" in fault:
        return _odd_character(lines, start) or _missing_colon(start)
    if "quoted scalar" in context:
        if "escape" in fault or "hex" in fault:
            return at, "A backslash in double quotes starts an escape, and this is not one.", "Use single quotes."
        return start, "This quote is never closed.", "Add the closing quote."
    if "flow" in context:
        return start, "The [ ] or { } that starts here is incomplete.", "Check its commas and its closing bracket."
    if odd := _odd_character(lines, at):
        return odd
    if re.search("mapping values|document start", fault) and (above := _line_without_colon(lines, at)):
        return _missing_colon(above)
    if "mapping values" in fault:
        return at, "YAML reads this ': ' as the end of a key.", "Check the indentation, or put the value in quotes."
    if "any token" in fault or re.search("alias|anchor|tag|directive|block scalar", context):
        return at, "A value cannot start like this without quotes.", f"{QUOTE_IT} After '|', start a new line."
    return at, "YAML does not expect this here.", "Line it up with the keys above, and quote whole values only."


def _place(mark: yaml.Mark | None, lines: list[str], source: str) -> Place:
    return Place(source, min(mark.line + 1, len(lines)), mark.column + 1) if mark else Place(source, 1, 1)


def _missing_colon(place: Place) -> tuple[Place, str, str]:
    return place, "This line has no colon and space after its key.", "Write it as 'key: value'."


def _odd_character(lines: list[str], place: Place) -> tuple[Place, str, str] | None:
    line = lines[(place.line or 1) - 1]
    if line.startswith("```"):
        return place, "This line is a Markdown code fence.", "Remove it, and its partner."
    found = re.match(r" *\t", line)
    if found is None:
        return None
    return Place(place.source, place.line, found.end()), "This line is indented with a tab.", "Indent with spaces."


def _line_without_colon(lines: list[str], place: Place) -> Place | None:
    """Find a key above that lacks its colon. It swallows the next line, which is where the parser notices."""
    number = (place.line or 1) - 1
    if re.search(r":\s", lines[number][: (place.column or 1) - 1]):
        return None
    for above in reversed(range(number)):
        content = lines[above].strip()
        if content and not content.startswith("#"):
            if re.search(r":([ \t]|$)|^-", content):
                return None
            return Place(place.source, above + 1, lines[above].index(content) + 1)
    return None
