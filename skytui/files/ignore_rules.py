"""The patterns of one ignore file, as git reads them. Like git, they match bytes.

pathspec differs from git on re-included folders and on character classes, and tries its patterns one by one.
"""

import re
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple
from unicodedata import normalize

_NEVER = rb"(?!)"
_CLASSES = {
    b"alnum": rb"a-zA-Z0-9",
    b"alpha": rb"a-zA-Z",
    b"blank": rb" \t",
    b"cntrl": rb"\x00-\x1f\x7f",
    b"digit": rb"0-9",
    b"graph": rb"!-~",
    b"lower": rb"a-z",
    b"print": rb" -~",
    b"punct": rb"!-/:-@\[-`{-~",
    b"space": rb" \t\n\r",
    b"upper": rb"A-Z",
    b"xdigit": rb"0-9a-fA-F",
}
_WILDCARD = re.compile(rb"[*?\[\\]")
_CLASS_NAME = rb"\[:([^\]]*):\]"
_TOKEN = re.compile(rb"(?s)\*+|\\/|\\.|\[[!^]?+(?:\]|(?=[^\]]))(?:\[:[^\]]*:\]|\\.|[^\]])*+\]|.")
_MEMBER = re.compile(rb"(?s)%b|\\?+(.)(?:-\\?+(.))?" % _CLASS_NAME)


class _Pattern(NamedTuple):
    glob: bytes
    ignores: bool  # False after a `!`.
    folders_only: bool
    anchored: bool  # It matches the path from the ignore file's folder, and not only the name.


class IgnoreRules:
    def __init__(self, content: bytes, *, fold_case: bool = False, compose: bool = False) -> None:
        """With `compose`, an accent is the same as one character and as two."""
        self._fold_case, self._compose = fold_case, compose
        self._lines = (composed(content) if compose else content).split(b"\n")
        self._patterns = [pattern for line in self._lines if (pattern := _parse(line))]
        self._matchers = {
            (is_folder, anchored): self._compile(is_folder, anchored)
            for is_folder in (False, True)
            for anchored in (False, True)
        }

    @cached_property
    def by_name(self) -> "IgnoreRules":
        """Return the rules that spell out the name of what they match, with no wildcard in it."""
        spelled = (line for line in self._lines if not _WILDCARD.search(line.rstrip(b"/ \r").rpartition(b"/")[2]))
        return IgnoreRules(b"\n".join(spelled), fold_case=self._fold_case, compose=self._compose)

    def ignores(self, path: bytes, name: bytes, is_folder: bool) -> bool | None:
        """Return what the last matching pattern says, or None if there is none."""
        if self._compose:
            path, name = composed(path), composed(name)
        last = -1
        for anchored, subject in ((False, name), (True, path)):
            literals, wildcards, numbers = self._matchers[is_folder, anchored]
            last = max(last, literals.get(subject.lower() if self._fold_case else subject, -1))
            if found := wildcards.fullmatch(subject):
                last = max(last, numbers[(found.lastindex or 0) - 1])
        return None if last < 0 else self._patterns[last].ignores

    def _compile(self, is_folder: bool, anchored: bool) -> tuple[dict[bytes, int], re.Pattern[bytes], list[int]]:
        """Build the matchers. Plain names go into a dictionary, since generated files list thousands.

        The rest are one expression, last pattern first. The empty group that ends each alternative tells which matched.
        """
        literals, numbers = {}, []
        for number, pattern in enumerate(self._patterns):
            if pattern.anchored == anchored and (is_folder or not pattern.folders_only):
                if _WILDCARD.search(pattern.glob):
                    numbers.append(number)
                else:
                    literals[pattern.glob.lower() if self._fold_case else pattern.glob] = number
        numbers.reverse()
        alternatives = b"|".join(_translate(self._patterns[number].glob) + rb"\Z()" for number in numbers)
        flags = re.DOTALL | (re.IGNORECASE if self._fold_case else 0)
        return literals, re.compile(alternatives or _NEVER, flags), numbers


def composed(text: bytes) -> bytes:
    if text.isascii():
        return text
    return normalize("NFC", text.decode(errors="surrogateescape")).encode(errors="surrogateescape")


def _parse(line: bytes) -> _Pattern | None:
    line = line.removesuffix(b"\r").partition(b"\0")[0]
    glob = line.rstrip(b" ")
    if (len(glob) - len(glob.rstrip(b"\\"))) % 2:
        glob = line[: len(glob) + 1]  # That space was escaped.
    if not glob or glob.startswith(b"#"):
        return None
    ignores, folders_only = not glob.startswith(b"!"), glob.endswith(b"/")
    glob = glob.removeprefix(b"!").removesuffix(b"/")
    return _Pattern(glob.removeprefix(b"/"), ignores, folders_only, b"/" in glob)


def _translate(glob: bytes) -> bytes:
    segments: list[list[bytes]] = [[]]
    for token in _TOKEN.findall(glob):
        if token in (b"/", b"\\/"):
            segments.append([])
        else:
            segments[-1].append(token)
    # Between two `**`, the earliest match is as good as any, so nothing needs to backtrack into it.
    runs = [b""]
    for number, tokens in enumerate(segments, 1):
        is_last = number == len(segments)
        if len(tokens) == 1 and tokens[0].startswith(b"**"):
            runs.append(rb"[^/]+" if is_last else b"")
        else:
            runs[-1] += _segment(tokens) + (b"" if is_last else b"/")
    return _join(runs, rb"(?:[^/]+/)*")


def _segment(tokens: Iterable[bytes]) -> bytes:
    runs = [b""]
    for token in tokens:
        if token.startswith(b"*"):
            runs.append(b"")
        else:
            runs[-1] += _one_byte(token)
    return _join(runs, rb"[^/]*")


def _join(runs: list[bytes], wildcard: bytes) -> bytes:
    if len(runs) == 1:
        return runs[0]
    return runs[0] + b"".join(b"(?>%b?%b)" % (wildcard, run) for run in runs[1:-1]) + wildcard + runs[-1]


def _one_byte(token: bytes) -> bytes:
    if token == b"?":
        return rb"[^/]"
    if token in (b"[", b"\\"):
        return _NEVER  # The bracket or the escape was never closed.
    return _bracket(token[1:-1]) if token.startswith(b"[") else re.escape(token[-1:])


def _bracket(inside: bytes) -> bytes:
    negated = inside[:1] in b"!^"
    members = b""
    for found in _MEMBER.finditer(inside[negated:]):
        name, first, last = found.groups()
        if first is not None:
            members += rb"\x%02x-\x%02x" % (first[0], max(first, last or first)[0])
        elif name in _CLASSES:
            members += _CLASSES[name]
        else:
            return _NEVER
    return b"(?!/)[%b%b]" % (b"^" if negated else b"", members)
