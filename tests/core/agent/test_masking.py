from hypothesis import given
from hypothesis import strategies as st

from core.agent.masking import Masker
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
