"""Points out what web pages and word processors leave in text: it looks right, and means something else.

The text stays as it is, since any of these may be meant. Inside straight quotes and comments, they are taken to be.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

from skytui.reader.nodes import Place
from skytui.reader.report import Report

BLANKS = "\xa0\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a\u202f\u205f\u3000"
INVISIBLES = "\xad\u200b\u200e\u200f\u2060\ufeff"
_QUOTES = "“”„‘’"
_DASHES = "–—−"

_ANY = f"[{BLANKS}{INVISIBLES}{_QUOTES}{_DASHES}：]"
_SPLIT_LINE = r"\\[ \t]++(?:\n|\Z)"
_KINDS = (
    r""""[^"]*+"|'[^']*+'|(?<![^ \t])#.*"""
    rf"|(?P<blank>[{BLANKS}])|(?P<invisible>[{INVISIBLES}])|(?P<quote>(?<![^\s=\[{{(,])[{_QUOTES}])"
    rf"|(?P<dash>(?<!\S)[{_DASHES}](?=[-A-Za-z]))|(?P<colon>(?<=[A-Za-z])：)|(?P<backslash>{_SPLIT_LINE})"
)
_ADVICE = {
    "blank": ("This {} is not read as a space", "Type an ordinary one."),
    "invisible": ("There is an invisible {} here", "Remove it."),
    "quote": ("This curly quote is read as text, not as a quote", "Type a straight one."),
    "dash": ("This {} does not start an option", "Type '-' or '--'."),
    "colon": ("This {} does not end a key", "Type ': '."),
    "backslash": ("Blanks follow this backslash, so the command ends here", "Remove them."),
}
_MOST_LINES = 1000
_MOST_COLUMNS = 1000


def point_out_pasted(text: str, source: str, report: Report) -> None:
    """Add one remark for each kind, at its first place. No remark quotes the text."""
    found: dict[str, dict[int, re.Match[str]]] = defaultdict(dict)
    for number, line in islice(_suspicious_lines(text), _MOST_LINES):
        for match in re.finditer(_KINDS, line[:_MOST_COLUMNS]):
            if match.lastgroup:
                found[match.lastgroup].setdefault(number, match)
    for kind, by_line in found.items():
        (number, match), *others = by_line.items()
        cause, fix = _ADVICE[kind]
        more = f" (also on line {others[0][0]}{' and below' if others[1:] else ''})" if others else ""
        message = f"{cause.format(unicodedata.name(match[0][0]).lower())}{more}."
        report.suspect(Place(source, number, match.start() + 1), message, fix)


def _suspicious_lines(text: str) -> Iterator[tuple[int, str]]:
    pattern = re.compile(_SPLIT_LINE if text.isascii() else f"{_ANY}|{_SPLIT_LINE}")
    number, end = 1, 0
    while found := pattern.search(text, end):
        number += text.count("\n", end, found.start())
        start, end = text.rfind("\n", 0, found.start()) + 1, text.find("\n", found.start())
        end = len(text) if end < 0 else end
        yield number, text[start:end]
