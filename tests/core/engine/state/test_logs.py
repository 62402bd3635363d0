import asyncio
import contextlib
import errno
import os

import pytest

from core.engine.state.feed import Feed, Logs
from core.store.spool import Spool
from skytui.model.errors import NodeError


@pytest.fixture
def logs():
    return Logs(Spool(on_overflow=lambda: None), Feed())


async def test_a_tail_is_woken_by_bytes_that_a_full_disk_keeps_in_memory(logs, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    path = tmp_path / "a.log"
    logs.append(path, b"on disk\n")
    async with contextlib.aclosing(logs.tail(path, 3)) as chunks:
        assert (await anext(chunks)).data == b"disk\n"
        waiting = asyncio.ensure_future(anext(chunks))
        await asyncio.sleep(0)
        assert not waiting.done()
        with monkeypatch.context() as patch:
            patch.setattr(os, "write", full)
            logs.append(path, b"in memory\n")
        chunk = await waiting
    assert (chunk.offset, chunk.data, chunk.is_latest) == (8, b"in memory\n", True)
    assert path.read_bytes() == b"on disk\n"


def test_a_mirror_skips_what_it_has_and_refuses_a_gap(logs, tmp_path):
    path = tmp_path / "a.log"
    logs.mirror(path, 0, b"abc")
    logs.mirror(path, 1, b"bcde")
    with pytest.raises(NodeError):
        logs.mirror(path, 6, b"g")
    assert logs.text(path) == "abcde"
