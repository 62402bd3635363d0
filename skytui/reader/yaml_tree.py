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
from skytui.reader.yaml_errors import QUOTE_IT, explain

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
