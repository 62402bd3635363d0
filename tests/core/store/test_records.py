import contextlib

import pytest
from sqlalchemy import event, insert

from core.store import tables
from core.store.record_table import RecordTable
from core.store.records import Store


@pytest.fixture
def store(tmp_path):
    with contextlib.closing(Store(tmp_path / "state.db")) as opened:
        yield opened


def test_only_work_that_has_not_ended_mentions_a_text(store):
    table = RecordTable(store, "a new kind", str, str)
    for state, ended in (("open", False), ("ended", True)):
        row = {"id": state, "ended": ended, "created_at": 0, "record": ""}
        store.run(insert(tables.clusters), **row, name="c", placement=f"[{state} cluster]")
        store.run(insert(tables.operations), **row, cluster_id=state, arguments=f"[{state} operation]")
        table.save(state, f"[{state} record]", f"[{state} state]", ended=ended)
    store.set_fact("orders", "[open order]")
    for kind in ("cluster", "operation", "record", "state", "order"):
        assert store.mentions(f"open {kind}"), kind
        assert not store.mentions(f"ended {kind}"), kind
    table.end_all_but({"open"})
    assert store.mentions("open record")
    table.end_all_but(())
    assert not store.mentions("open record")


def test_kinds_are_kept_apart_and_numbers_sort_as_numbers(store):
    jobs, others = RecordTable(store, "job", int, str), RecordTable(store, "other", int, str)
    jobs.add_all({number: number for number in range(8, 12)}, "shared")
    for key in (9, 50):
        others.save(key, -key, "other")
    jobs.save(9, 9, "own", ended=True)
    others.delete(9)
    assert (jobs.open(), jobs.ended()) == ([(8, "shared"), (10, "shared"), (11, "shared")], [9])
    assert (jobs.page(None, 2), jobs.page(10, None), jobs.last_number()) == ([11, 10], [9, 8], 11)
    assert [jobs.get(key) for key in (9, 50, -9, 10**30)] == [(9, "own"), None, None, None]
    assert others.open() == [(-50, "other")]


def test_no_query_of_a_record_table_scans_or_sorts_it(store):
    table, asked = RecordTable(store, "job", int, str), []
    event.listen(store._disk, "before_cursor_execute", lambda *call: asked.append(call[2:4]))
    for query in (table.open, table.ended, table.last_number, lambda: table.get(1), lambda: table.page(5, 2)):
        query()
    explain = store._disk.connection.execute
    plans = [explain(f"EXPLAIN QUERY PLAN {sql}", values).fetchall() for sql, values in asked if sql != "BEGIN"]
    assert [[step[-1].split()[0] for step in plan] for plan in plans] == [["SEARCH"]] * 5
