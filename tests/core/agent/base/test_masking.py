import base64
import json
import os
import re
import subprocess
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from core.agent.base.masking import Masker
from tests.support.properties import examples


def through(secrets, chunks):
    masker = Masker(secrets)
    return b"".join(map(masker.feed, chunks)) + masker.flush()


def test_output_that_cannot_start_a_secret_is_not_held_back():
    assert Masker(["hunter2"]).feed(b"progress 50%") == b"progress 50%"


def test_the_longer_of_two_secrets_is_hidden_whole():
    assert through(["abc", "abcdef"], [b"x abc", b"def y"]) == b"x *** y"


@examples(300)
@given(st.lists(st.text("ab", min_size=1, max_size=4), max_size=3), st.lists(st.text("ab ", max_size=5)))
def test_where_chunks_end_makes_no_difference(secrets, texts):
    chunks = [text.encode() for text in texts]
    masked = through(secrets, chunks)
    assert masked == through(secrets, [b"".join(chunks)])
    assert not any(secret.encode() in masked for secret in secrets)


PRINTING = r"""
set -x; : "$S"; : $S; COPY=$S; export COPY="$S"; [[ -n $S ]]; : "Bearer $S"; set +x
echo $S; echo "$S"; printf '%q\n' "$S"; export -p | grep -A2 ' S='; set | grep '^S='
"""


@pytest.mark.parametrize("locale", ["C", "C.UTF-8"])
@pytest.mark.parametrize(
    "secret", ["zq1'zq2", "zq1\nzq2", 'zq1$zq2"\\zq3!', "zq1\tzq2\x1bzq3", "zq1ézq2", "zq1's  zq2;\nzq3 (zq4)\n"]
)
def test_no_way_in_which_bash_prints_a_value_shows_it(secret, locale):
    env = {"S": secret, "LC_ALL": locale, "PATH": os.environ["PATH"]}
    printed = subprocess.run(["bash", "-c", PRINTING], env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT).stdout
    assert printed.count(b"zq1") >= 11
    assert b"zq" not in through([secret], [bytes([byte]) for byte in printed])


def test_common_encodings_and_the_long_lines_of_a_key_are_masked():
    token, key = "hf/ab+cd=éfgh1234", "-----BEGIN KEY-----\nMIIEvQIBADANBgkq\nok\n-----END KEY-----"
    texts = [quote(token, safe=""), json.dumps(token)[1:-1], repr(key)[1:-1], "MIIEvQIBADANBgkq"]
    assert [through([token, key], [text.encode()]) for text in texts] == [b"***"] * 4
    for user in ("a:", "ab:", "abc:"):
        assert re.fullmatch(rb".{,8}\*\*\*.{,4}", through([token], [base64.b64encode((user + token).encode())]))
    assert through([key], [b"ok, the KEY is loaded"]) == b"ok, the KEY is loaded"
