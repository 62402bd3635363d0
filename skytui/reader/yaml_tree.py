"""Parses YAML text into nodes. Import it only where a file is read, since PyYAML is slow to load.

It works on the parser's events, so scalars keep their text, and no input can recurse deeply or expand without limit.
"""

import re
from collections.abc import Iterator
from typing import Any

import yaml
from msgspec import Struct

from skytui.reader.nodes import Entry, Items, Node, Place, Scalar, Table, is_null
from skytui.reader.pasted import point_out_pasted
from skytui.reader.report import Report, nearest
from skytui.reader.text import MAX_FILE_BYTES, MAX_VALUES, place_in, within_limits

MAX_DEPTH = 64

_TOO_DEEP = f"The file nests more than {MAX_DEPTH} levels deep.", "Flatten it."
_STANDARD_TAG = "tag:yaml.org,2002:"
_TAGS = {_STANDARD_TAG + name for name in ("str", "int", "float", "bool", "null", "map", "seq", "set")}
_FORBIDDEN = "[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ud800-\udfff\ufffe\uffff]"


def parse_documents(text: str, source: str, report: Report) -> list[Node]:
    """Return the documents that are not empty. Raises InvalidFile if the text is not YAML."""
    text = within_limits(text, source, report)
    if text.startswith("{\\rtf"):  # What macOS's TextEdit saves unless it is told otherwise.
        raise report.fatal(Place(source), "This is a rich text (RTF) file.", "Save it as plain text.")
    point_out_pasted(text, source, report)
    try:
        try:
            return _Builder(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader), source, report).documents()
        except yaml.MarkedYAMLError as error:
            if error.problem != "found unexpected ':'":
                raise
            # libyaml alone refuses `{TOKEN:}`.
            return _Builder(text, yaml.SafeLoader, source, report).documents()
    except yaml.MarkedYAMLError as error:
        if "nesting depth" in str(error.problem):  # Some builds of libyaml look ahead, and notice first.
            raise report.fatal(explain(error, text, source)[0], *_TOO_DEEP) from None
        raise report.fatal(*explain(error, text, source)) from None
    except (yaml.YAMLError, ValueError, OverflowError):
        found = re.search(_FORBIDDEN, text)
        if found is None:
            raise report.fatal(Place(source), "An escape in double quotes names no character.") from None
        message = f"YAML does not allow the character U+{ord(found[0]):04X}."
        raise report.fatal(place_in(text, found.start(), source), message, "Remove it, or use an escape.") from None


class _Anchor(Struct):
    node: Node
    values: int
    characters: int
    height: int


class _Builder:
    def __init__(self, text: str, loader: Any, source: str, report: Report) -> None:
        self.events: Iterator[Any] = yaml.parse(text, loader)
        self.source = source
        self.report = report
        self.anchors: dict[str, _Anchor] = {}
        self.values = 0
        self.characters = 0
        self.deepest = 0

    def documents(self) -> list[Node]:
        documents = []
        for event in self.events:
            if isinstance(event, yaml.DocumentStartEvent):
                self.anchors = {}
                documents.append(self._node(next(self.events), 0))
        return [document for document in documents if not is_null(document)]

    def _node(self, event: Any, depth: int) -> Node:
        place = Place(self.source, event.start_mark.line + 1, event.start_mark.column + 1)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(str(event.anchor), place, depth)
        if event.tag and event.tag not in _TAGS:
            self.report.error(place, "A value that starts with '!' is a YAML tag, and this one is not known.", QUOTE_IT)
        values, characters, deepest = self.values, self.characters, self.deepest
        self.deepest = 0
        self._count(place, 1, len(getattr(event, "value", "")), depth)
        node: Node
        if isinstance(event, yaml.ScalarEvent):
            node = Scalar(place, event.value, bare=not event.style and event.tag != f"{_STANDARD_TAG}str")
        elif isinstance(event, yaml.SequenceStartEvent):
            node = Items(place, list(self._children(depth)))
        else:
            node = self._table(place, depth)
        if event.anchor:
            size = self.values - values, self.characters - characters, self.deepest - depth
            self.anchors[event.anchor] = _Anchor(node, *size)
        self.deepest = max(self.deepest, deepest)
        return node

    def _children(self, depth: int) -> Iterator[Node]:
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield self._node(event, depth + 1)

    def _alias(self, name: str, place: Place, depth: int) -> Node:
        anchor = self.anchors.get(name)
        if anchor is None:
            near = nearest(name, self.anchors)
            message = "A value that starts with '*' is an alias, but no such anchor is complete before this point."
            raise self.report.fatal(place, message, f"Did you mean '*{near}'?" if near else QUOTE_IT)
        self._count(place, anchor.values, anchor.characters, depth + anchor.height)
        return anchor.node

    def _count(self, place: Place, values: int, characters: int, depth: int) -> None:
        self.values += values
        self.characters += characters
        self.deepest = max(self.deepest, depth)
        if depth > MAX_DEPTH:
            raise self.report.fatal(place, *_TOO_DEEP)
        if self.values > MAX_VALUES or self.characters > MAX_FILE_BYTES:
            limits = f"{MAX_VALUES:,} keys and values, or {MAX_FILE_BYTES >> 20} MB"
            raise self.report.fatal(
                place, f"With its aliases expanded, the file holds more than {limits}.", "Split it."
            )

    def _table(self, place: Place, depth: int) -> Table:
        own: dict[str, Entry] = {}
        merged: dict[str, Entry] = {}
        children = self._children(depth)
        for key in children:
            value = next(children)
            if not isinstance(key, Scalar):
                self.report.error(key.place, "A key must be text.", "If {{ }} is a template's, fill it in or quote it.")
            elif key.bare and key.text == "<<":
                merged |= self._merge(key, value)
            elif key.text in own:
                lines = f"on line {own[key.text].place.line} and on line {key.place.line}"
                message = f"The key {self.report.quote_key(key.text)} appears twice, {lines}."
                self.report.error(key.place, message, "Remove one, or join them.")
            else:
                own[key.text] = Entry(key.place, value)
        return Table(place, merged | own)

    def _merge(self, key: Scalar, value: Node) -> dict[str, Entry]:
        merged: dict[str, Entry] = {}
        for table in reversed(value.items) if isinstance(value, Items) else [value]:
            if isinstance(table, Table):
                merged |= table.entries
            else:
                self.report.error(key.place, "'<<' merges only maps.", "Give it an alias of a map, or a list of them.")
        return merged


QUOTE_IT = "Put the value in quotes."


def explain(error: yaml.MarkedYAMLError, text: str, source: str) -> tuple[Place, str, str]:
    """Return the place, the likely cause and the fix. It never quotes the file, where a line may hold a secret."""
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
