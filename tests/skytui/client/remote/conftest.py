import pytest

from tests.support.remote import Box


@pytest.fixture
def box(hosts, tmp_path):
    """The machine of a remote engine. This thread is on its network, and so is any ssh that a client here starts."""
    with hosts.entered():
        box = Box(hosts, tmp_path)
        if not box.has_this_python():
            pytest.skip("the test bed's hosts need these packages built for their own Python")
        yield box
        box.close()
