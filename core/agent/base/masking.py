"""Hides secret values in a stream of bytes, wherever its chunks happen to end."""

from __future__ import annotations

import binascii
import json
import re
from typing import Iterable

MASK = b"***"
# A part of a secret is masked by itself only if it is too long to turn up by chance.
_SHORTEST_LINE = 8
_SHORTEST_PART = 12
_CONTROL = rb"[\x00-\x1f\x7f\\']"
_ESCAPES = {ord(char): b"\\" + name.encode() for char, name in zip("\a\b\x1b\f\n\r\t\v\\'", "abEfnrtv\\'")}


class Masker:
    def __init__(self, secrets: Iterable[str]) -> None:
        values = {form for secret in secrets if secret.strip() for form in _forms(secret)}
        self._values = sorted(values, key=len, reverse=True)
        self._held = b""

    def feed(self, data: bytes) -> bytes:
        """Return what can be shown so far. An ending that may be the start of a secret is held back."""
        if not self._values:
            return data
        data = self._held + data
        cut = min(_unfinished_from(data, value) for value in self._values)
        pattern = self._pattern_for(data)
        for match in pattern.finditer(data) if pattern else ():
            if match.start() < cut < match.end():
                cut = match.start()
        self._held = data[cut:]
        return pattern.sub(MASK, data[:cut]) if pattern else data[:cut]

    def flush(self) -> bytes:
        held, self._held = self._held, b""
        pattern = self._pattern_for(held)
        return pattern.sub(MASK, held) if pattern else held

    def _pattern_for(self, data: bytes) -> re.Pattern[bytes] | None:
        """Most output holds no secret, and a plain search finds that out much faster than a long pattern does."""
        present = [re.escape(value) for value in self._values if value in data]
        return re.compile(b"|".join(present)) if present else None


def _forms(secret: str) -> set[bytes]:
    """Return the ways in which a script is likely to print the secret, or a recognisable part of it."""
    words = secret.split()
    texts = {secret, secret.strip(), " ".join(words), " ".join(map(_as_traced, words))}  # The last two are unquoted.
    texts.update(line for line in map(str.strip, secret.splitlines()) if len(line) >= _SHORTEST_LINE)
    texts.update(word for word in words if len(word) >= _SHORTEST_PART)
    return {form for text in texts for form in _quotings(text)} | _in_base64(_encode(secret.strip()))


def _as_traced(word: str) -> str:
    """Quote a word as `set -x` does."""
    if re.search(r"""['"\\|&;()<>!{}*\[?\]^$`]|^[~#]""", word):
        return "'" + word.replace("'", "'\\''") + "'"
    escaped = re.sub(_CONTROL, _escape, _encode(word)).decode(errors="surrogateescape")
    return word if escaped == word else f"$'{escaped}'"


def _quotings(text: str) -> set[bytes]:
    quoted = [
        text,
        text.replace("'", "'\\''"),  # `set -x`
        re.sub(r'([\\"$`])', r"\\\1", text),  # `export -p`
        re.sub(r"""([ '"\\|&;()<>!{}*\[?\]^$`,])""", r"\\\1", text),  # `printf %q`
        json.dumps(text)[1:-1],
        json.dumps(text, ensure_ascii=False)[1:-1],
        repr(text)[1:-1],
    ]
    raw = _encode(text)
    return {
        *map(_encode, quoted),
        # Bash writes $'...' around control characters, and in the C locale around all that is not ASCII.
        re.sub(_CONTROL, _escape, raw),
        re.sub(rb"[\x00-\x1f\x7f-\xff\\']", _escape, raw),
        re.sub(rb"[^\w.~-]", lambda found: b"%%%02X" % found[0][0], raw),  # In a URL.
    }


def _escape(found: re.Match[bytes]) -> bytes:
    return _ESCAPES.get(found[0][0], b"\\%03o" % found[0][0])


def _in_base64(raw: bytes) -> set[bytes]:
    """Encode it at each alignment, since an Authorization header has a user name before it."""
    if len(raw) < _SHORTEST_PART:
        return set()
    parts = (raw[start : len(raw) - (len(raw) - start) % 3] for start in range(3))
    return {binascii.b2a_base64(part, newline=False) for part in (raw, *parts)}


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _unfinished_from(data: bytes, value: bytes) -> int:
    start = data.find(value[:1], max(0, len(data) - len(value) + 1))
    while start >= 0 and not value.startswith(memoryview(data)[start:]):
        start = data.find(value[:1], start + 1)
    return len(data) if start < 0 else start
