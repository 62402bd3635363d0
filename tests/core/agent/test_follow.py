"""A log passes the agent's follower, the frames, a link that splits and drops them, and the engine's mirror."""

import json
import os
import tempfile
import threading
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

from hypothesis import given
from hypothesis import strategies as st

from core.agent import follow
from core.agent.base import frames, tail
from core.agent.base.folder import NodeFolder
from core.agent.jobs.job_log import JobLog
from core.agent.jobs.journal import Journal
from core.engine.monitor.job_sync import JobSync
from core.engine.state.feed import Feed, Logs
from core.store.spool import Spool
from skytui.home import Home
from tests.support.properties import examples

NEAR_GREETINGS = [frames.GREETING[:-1], frames.GREETING[1:], frames.GREETING.replace(b"1", b"0"), b"\0"]
BANNERS = (
    st.lists(st.binary(max_size=20) | st.sampled_from(NEAR_GREETINGS), max_size=3)
    .map(b"".join)
    .map(lambda banner: banner.replace(frames.GREETING[:-1], frames.GREETING[:-1] + b"\n"))
)
OUTPUT = st.binary(min_size=1, max_size=30) | st.sampled_from([b"\n", b"\r", frames.GREETING, frames.encode({"id": 1})])


@examples(150)
@given(
    BANNERS,
    st.lists(st.tuples(st.dictionaries(st.text(max_size=3), st.text(max_size=5), max_size=2), OUTPUT | st.just(b""))),
    st.lists(st.integers(0, 40), max_size=30),
)
def test_frames_arrive_whole_however_the_stream_is_split(banner, messages, sizes):
    stream = banner + frames.GREETING + b"".join(frames.encode(*message) for message in messages)
    for split in (sizes, [1] * len(stream)):
        decoder, received, start = frames.Decoder(), [], 0
        for size in (*split, len(stream)):
            received += decoder.feed(stream[start : start + size])
            start += size
        assert received == messages


class Link:
    """Carries one job's logs from a node to a home."""

    def __init__(self, root, ranks):
        self.folder, home = NodeFolder("node", root), Home(Path(root, "home"))
        os.makedirs(self.folder.job(1))
        self.log, self.journal = JobLog(self.folder, 1, ranks), Journal(self.folder)
        self.journal.update(1, status="RUNNING", allotment=[{}] * ranks)
        self.ranks, self.copies, self.end_seen = ranks, home.job_logs("c", 1), False
        engine = MagicMock(home=home)
        engine.jobs.open = {"c": {1: SimpleNamespace(id=1, cluster_id="c")}}
        engine.store.last_job_id.return_value = 1
        engine.store.spool = Spool(on_overflow=lambda: None)
        engine.logs = Logs(engine.store.spool, Feed())
        self.job_sync = JobSync(engine, "c")
        self.position = json.dumps(self.job_sync.position())
        self.connect(b"")

    def close(self):
        """A driver's logs stay open until it exits."""
        for descriptor in (self.log._merged, *self.log._by_rank):
            os.close(descriptor)

    def write(self, rank, data):
        if self.journal.open:
            self.log.write(rank % self.ranks, data)

    def end(self):
        if self.journal.open:
            self.log.flush(everything=True)
            self.journal.update(1, status="SUCCEEDED")

    def connect(self, banner, stale=False):
        """What was on its way is lost. A `stale` position is one taken while an older link still delivered."""
        self.position = self.position if stale else json.dumps(self.job_sync.position())
        self.follower, self.items = follow.Follower(self.folder, **json.loads(self.position)), iter(())
        self.decoder, self.on_the_way = frames.Decoder(), banner + frames.GREETING

    def send(self, count):
        for _ in range(count):
            if (item := next(self.items, None)) is None:
                self.items = self.follower.follow(threading.Event(), threading.Event(), once=True)
            else:
                self.on_the_way += frames.encode(*item)

    def deliver(self, size):
        arrived, self.on_the_way = self.on_the_way[:size], self.on_the_way[size:]
        for item, data in self.decoder.feed(arrived):
            if "log" in item:
                self.job_sync.take(item, data)
            elif item.get("job", {}).get("status") == "SUCCEEDED":
                self.end_seen = True
                assert contents(self.copies) == contents(self.folder.job(1))
        originals = contents(self.folder.job(1))
        assert all(originals[name].startswith(copy) for name, copy in contents(self.copies).items())


def contents(folder):
    return {path.name: data for path in Path(folder).glob("*.log") if (data := path.read_bytes())}


STEPS = st.lists(
    st.tuples(
        st.lists(st.tuples(st.integers(0, 1), OUTPUT), max_size=2),
        st.integers(0, 6),
        st.integers(0, 200),
        st.none() | st.tuples(BANNERS, st.booleans()),
    ),
    min_size=2,
    max_size=8,
)


@examples(60)
@given(st.integers(1, 2), st.integers(4, 40), STEPS, st.integers(1, 8))
def test_no_byte_is_lost_or_repeated_wherever_the_link_drops(monkeypatch, ranks, chunk, steps, last_step):
    monkeypatch.setattr(tail, "_CHUNK", chunk)
    with tempfile.TemporaryDirectory() as root, closing(Link(root, ranks)) as link:
        for number, (writes, sent, delivered, reconnection) in enumerate(steps):
            for write in writes:
                link.write(*write)
            if number == last_step:
                link.end()
            link.send(sent)
            link.deliver(delivered)
            if reconnection:
                link.connect(*reconnection)
        link.end()
        for _ in range(100):
            if not link.end_seen:
                link.send(20)
                link.deliver(len(link.on_the_way))
        assert link.end_seen


def test_a_new_link_sends_only_the_rest_of_a_hook_log(tmp_path):
    with closing(Link(tmp_path, 1)) as link:
        log = Path(link.folder.hook_logs, "1-stop-0.log")
        log.parent.mkdir()
        for text in (b"saving\n", b"saved\n"):
            with log.open("ab") as file:
                file.write(text)
            link.connect(b"")
            items = list(link.follower.follow(threading.Event(), threading.Event(), once=True))
            ((item, data),) = [(item, data) for item, data in items if "log" in item]
            assert data == text
            link.job_sync.take(item, data)
        assert contents(Home(tmp_path / "home").hook_logs("c")) == {log.name: b"saving\nsaved\n"}
