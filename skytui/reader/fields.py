"""Reads single values from nodes. Each function reports a mistake and returns None, so that reading goes on."""

import math
import re
from collections.abc import Callable, Collection, Mapping
from typing import TypeVar

from skytui.model.errors import BadInput
from skytui.reader.nodes import BOOLEANS, Items, Node, Scalar, Table, is_null
from skytui.reader.report import Report, nearest, suggest

T = TypeVar("T")

NUMBER = r"(?:[0-9]++(?:\.[0-9]*+)?|\.[0-9]++)(?:[eE][-+]?[0-9]{1,3})?"
LARGEST = 1e15
LONGEST_PARSED = 10_000


class InvalidValue(BadInput):
    """A parser cannot use some text. The message completes "'text' ...", and the fix is a sentence."""


def parse_typed(text: str, parse: Callable[[str], T]) -> T:
    """Parse a flag or a form's field, which has no report. The error quotes the text."""
    try:
        return parse(text)
    except InvalidValue as error:
        raise BadInput(f"{text!r} {error.message}.", fix=error.fix) from None


def read_table(node: Node | None, name: str, report: Report) -> Table | None:
    if node is None or is_null(node):
        return None
    if isinstance(node, Table):
        return node
    found = "a list" if isinstance(node, Items) else "text"
    report.error(node.place, f"{name} must be a map, but is {found}.", "Write 'key: value' lines, with the space.")
    return None


def read_items(node: Node | None) -> list[Node]:
    """Return the items of a list. A single value counts as a list of one."""
    items = node.items if isinstance(node, Items) else [] if node is None else [node]
    return [item for item in items if not is_null(item)]


def read_string(node: Node | None, name: str, report: Report) -> str | None:
    if node is None or is_null(node):
        return None
    if not isinstance(node, Scalar):
        found = "a list" if isinstance(node, Items) else "a map"
        fix = "Put text in quotes, or on indented lines after '|'."
        report.error(node.place, f"{name} must be a single value, but is {found}.", fix)
    elif "\0" in node.text:
        report.error(node.place, f"{name} holds a NUL character, which no program can be given.", "Remove it.")
    elif not is_unicode(node.text):
        report.error(node.place, f"{name} is not valid UTF-8.", "Convert it, or encode it with base64.")
    else:
        return node.text
    return None


def is_unicode(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def read_parsed(node: Node | None, name: str, parse: Callable[[str], T], report: Report) -> T | None:
    text = read_string(node, name, report)
    if text is None or not isinstance(node, Scalar):
        return None
    try:
        if len(text) > LONGEST_PARSED:
            raise InvalidValue("is too long", fix=f"It may have {LONGEST_PARSED:,} characters.")
        return parse(text.strip())
    except InvalidValue as error:
        if not node.unresolved:
            label = "" if node.place.source.startswith("--") and node.place.source != "--config" else f"{name}: "
            report.error(node.place, f"{label}{report.quote(node.shown or text)} {error.message}.", error.fix)
        return None


def check_keys(
    table: Table, known: Collection[str], name: str, report: Report, hints: Mapping[str, str] | None = None
) -> None:
    """Report unknown keys. `hints` has advice for keys that belong elsewhere or go by another name."""
    for key, entry in table.entries.items():
        if key not in known:
            report.error(entry.place, *describe_unknown(key, known, name, report, hints or {}))


def describe_unknown(
    key: str, known: Collection[str], name: str, report: Report, hints: Mapping[str, str]
) -> tuple[str, str]:
    message = f"Unknown key {report.quote_key(key)}{f' in {name}' if name else ''}."
    if key in hints:
        return message, hints[key]
    if not nearest(key, known) and (hinted := nearest(key, hints, cutoff=0.8)):
        return message, hints[hinted].replace("Move it", f"Move '{hinted}'")
    return message, suggest(key, known)


def parse_bool(text: str) -> bool:
    if text.lower() not in BOOLEANS:
        raise InvalidValue("is neither true nor false")
    return BOOLEANS[text.lower()]


def parse_number(text: str, low: float = 0, high: float = LARGEST, *, above: bool = False) -> float:
    """Parse a decimal number, so that `010` is ten. With `above`, `low` itself is refused."""
    digits = re.sub(r"(?<=[0-9])_(?=[0-9])", "", text)
    if not re.fullmatch(f"[-+]?{NUMBER}", digits):
        raise InvalidValue("is not a number", fix="Write digits, with a point for decimals.")
    value = float(digits)
    if value < low or (above and value == low):
        raise InvalidValue("is too small", fix=f"It must be {'above' if above else 'at least'} {low:g}.")
    if value > high or math.isinf(value):
        raise InvalidValue("is too large", fix=f"It must be at most {high:g}.")
    return value


def parse_whole(text: str, low: float = 0, high: float = LARGEST) -> int:
    value = parse_number(text, low, high)
    if not value.is_integer():
        raise InvalidValue("is not a whole number")
    return int(value)


def parse_choice(text: str, choices: Collection[str]) -> str:
    for choice in choices:
        if choice.lower() == text.lower():
            return choice
    raise InvalidValue("is not one of the choices", fix=suggest(text, choices))


def parse_word(text: str) -> str:
    if not text:
        raise InvalidValue("is empty", fix="Give it a value, or leave it out.")
    return text
