"""Expands `$NAME` and `${NAME}` in the few blocks that allow them. Scripts get real variables instead."""

import re
from collections.abc import Collection

from skytui.reader.nodes import Entry, Items, Node, Place, Scalar, Table
from skytui.reader.report import Report
from skytui.reader.text import MAX_FILE_BYTES, too_large
from skytui.task.secrets import is_secret
from skytui.task.variables import Variables

_REFERENCE = r"\$(?:\{([A-Za-z_][A-Za-z0-9_]*)\}|([A-Za-z_][A-Za-z0-9_]*))"
# The format cannot escape `$`, so a task that we write lists here the names that must stay as written.
ALREADY_EXPANDED = "x-already-expanded"


def names_in(text: str) -> set[str]:
    return {braced or plain for braced, plain in re.findall(_REFERENCE, text)}


class Substitution:
    """Expands variables. A name that is unknown, or has no value yet, stays as written."""

    def __init__(self, variables: Variables, place: Place, report: Report, skipped: Collection[str] = ()) -> None:
        self.secrets = variables.secrets
        self.values = {name: text for name, text in (variables.envs | variables.secrets).items() if name not in skipped}
        self.place = place
        self.report = report
        self.added = 0

    def in_text(self, text: str) -> str:
        return re.sub(_REFERENCE, self._value, text) if "$" in text else text

    def in_node(self, node: Node) -> Node:
        if isinstance(node, Items):
            return Items(node.place, [self.in_node(item) for item in node.items])
        if isinstance(node, Table):
            return self._in_table(node)
        if "$" not in node.text:
            return node
        names = names_in(node.text) & self.values.keys()
        secret = any(name in self.secrets or is_secret(name, self.values[name] or "") for name in names)
        unresolved = any(self.values[name] is None for name in names)
        return Scalar(node.place, self.in_text(node.text), unresolved=unresolved, shown=node.text if secret else "")

    def _in_table(self, table: Table) -> Table:
        entries: dict[str, Entry] = {}
        for written, entry in table.entries.items():
            key = self.in_text(written)
            if key in entries:
                message = (
                    f"With variables filled in, this key is the same as the one on line {entries[key].place.line}."
                )
                self.report.error(entry.place, message, "Make them differ.")
            entries[key] = Entry(entry.place, self.in_node(entry.value))
        return Table(table.place, entries)

    def _value(self, found: re.Match[str]) -> str:
        value = self.values.get(found[1] or found[2])
        self.added += len(value or "")
        if self.added > MAX_FILE_BYTES:
            raise too_large(self.place, self.report)
        return found[0] if value is None else value
