import pytest

from tests.support.planning import open_planning
from tests.support.sandbox import Sandbox


@pytest.fixture(scope="module")
def box(tmp_path_factory):
    """One sandbox for a module, with the two-node local cluster `c`."""
    shared = Sandbox(tmp_path_factory.mktemp("box"))
    try:
        shared.configure(jobs={"cancel_grace": 1})
        shared.launch("c", num_nodes=2)
        yield shared
    finally:
        shared.close()


@pytest.fixture
def planning(tmp_path, monkeypatch):
    with open_planning(tmp_path, monkeypatch) as planning:
        yield planning
