import re
import unicodedata

import pyte
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skytui.sanitise import COLOUR, RESET, LiveOutput, coloured, one_line, plain
from tests.support.properties import examples

PIECES = [
    *"\x1b\x1b\x1b[[]P^_\\;:?0123mKJHc \x07\x08\t\r\n\x00\x0b\x7f\x90\x9b\x9c\x9dé漢\u202e\udc80",
    *["\x1b[31m", "\x1b[0m", "\x1b[2J", "\x1b]52;c;aGk=\x07", "\x1b[", "\x1b]", "\x1b\\", "word"],
    *["\x1b]0;title\x1b\\", "\x90q\x9c", "\x9b2J"],
]
TEXTS = st.lists(st.sampled_from(PIECES), min_size=3, max_size=30).map("".join) | st.text()


def controls(text):
    return {character for character in text if unicodedata.category(character) in ("Cc", "Cs") or character == "\u202e"}


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("ls [/tmp/a] pip[aws] [bold]x[/red]", "ls [/tmp/a] pip[aws] [bold]x[/red]"),
        ("a\x1b[2J\x1b[Hb", "ab"),
        ("a\x1b]52;c;aGk=\x07b\x1b]0;title\x1b\\c", "abc"),
        ("a\x1bcb\x9b2Jc\x1b(0d", "abcd"),
        ("a\x1bPtmux;x\x1b\\b", "ab"),
        ("\x1b]8;;http://x\x1b\\link\x1b]8;;\x1b\\", "link"),
        ("never ended \x1b]0;title\nnext", "never ended \nnext"),
        (" 10%\r 50%\r100%\ndone\r\n", "100%\ndone\n"),
        ("bar\r\x1b[0m", "bar"),
        ("1/3\b\b\b2/3\b\b\b\r", "2/3"),
        ("a\tb", "a       b"),
        ("caf\udce9", "caf\ufffd"),
        ("safe\u202etxt.exe", "safetxt.exe"),
    ],
)
def test_plain(text, shown):
    assert plain(text) == shown


def test_colours_stay():
    assert coloured("\x1b[1;31mred\x1b[0m\x1b[2J\x1b[>4;2m") == "\x1b[1;31mred\x1b[0m"
    assert coloured("\x1b[32m 10%\r100%\x1b[0m") == "\x1b[32m100%\x1b[0m"
    assert coloured("\x1b[32mab\x1b[0m\tc") == "\x1b[32mab\x1b[0m      c"


def test_one_line():
    assert one_line("first\n  second\x1b[31m\n") == "first second"


@examples(400)
@given(TEXTS)
def test_nothing_active_survives_any_text(text):
    assert controls(plain(text)) <= {"\n"}
    assert not controls(one_line(text))
    assert COLOUR.sub("", coloured(text)) == plain(text)
    assert plain(text).count("\n") == text.count("\n")
    for clean in (plain, coloured, one_line):
        assert clean(clean(text)) == clean(text)


def live(chunks):
    output = LiveOutput()
    return "".join(map(output.feed, chunks)) + output.finish()


@examples(300)
@given(TEXTS.map(lambda text: text.encode(errors="surrogateescape")) | st.binary())
def test_live_output_is_inert_and_the_same_however_it_is_split(data):
    shown = live([data])
    assert controls(re.sub(r"\x1b\[[0-9;:]*m|\x1b\[[012]?K", "", shown)) <= set("\b\t\r\n")
    assert live(bytes([byte]) for byte in data) == shown
    for cut in range(len(data)):
        assert live([data[:cut], data[cut:]]) == shown


def test_live_output_keeps_bars_and_colours_byte_by_byte():
    data = "\x1b]0;title\x1b\\\x1b[32m 10% long\r\x1b[K漢 99%\x1b[2J".encode()
    shown = live(bytes([byte]) for byte in data)
    screen = pyte.Screen(20, 2)
    pyte.Stream(screen).feed(shown)
    assert screen.display[0].rstrip() == "漢 99%"
    assert screen.buffer[0][0].fg == "green"
    assert shown.endswith(RESET)
