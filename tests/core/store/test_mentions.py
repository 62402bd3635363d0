import contextlib

from sqlalchemy import insert

from core.store import tables
from core.store.mentions import is_mentioned
from core.store.records import Store


def test_only_work_that_has_not_ended_counts(tmp_path):
    with contextlib.closing(Store(tmp_path / "state.db")) as store:
        for number, ended in enumerate([False, True]):
            state = "ended" if ended else "open"
            row = {"id": state, "ended": ended, "created_at": 0, "record": ""}
            store.run(insert(tables.clusters), **row, name="c", placement=f"[{state} cluster]")
            store.run(insert(tables.operations), **row, cluster_id=state, arguments=f"[{state} operation]")
            store.run(insert(tables.volumes), **row, custody=f"[{state} volume]")
            store.run(insert(tables.submissions), id=state, record=f"[{state} job]")
            store.run(insert(tables.managed_jobs), id=number, submission_id=state, ended=ended, record="")
            store.run(insert(tables.submissions), id=f"pool-{number}", record=f"[{state} pool]")
        store.run(insert(tables.pools), name="p", record="", charter='{"submissions": {"1": "pool-0"}}')
        store.run(insert(tables.buckets), id="b", record="", custody="[open bucket]")
        store.set_fact("orders", "[open order]")
        for kind in ("cluster", "operation", "volume", "job", "pool", "bucket", "order"):
            assert is_mentioned(store, f"open {kind}"), kind
            assert not is_mentioned(store, f"ended {kind}"), kind
