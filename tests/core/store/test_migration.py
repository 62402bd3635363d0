"""Tests the migration of the 0.2.0 sample's database to one record table."""

import contextlib
import json
import shutil
import sqlite3

import pytest

from core.engine.context import EngineContext
from core.engine.managed.records import ManagedOwners, ManagedRecords
from core.engine.state.records import Arguments
from core.store.records import Store
from skytui.home import Home
from skytui.model.errors import DatabaseDamaged, EngineError
from tests.samples.reading import FOLDER

RENAMED = {
    "steering": "managed_options",
    "patience": "retry_timeout",
    "fillings": "uploads_done",
    "reprieved_until": "extended_until",
}


@pytest.fixture
def path(tmp_path):
    return shutil.copy(FOLDER / "0.2.0/home/state.db", tmp_path / "state.db")


def sql(path, statement, *values):
    with contextlib.closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement, values).fetchall()


def dump(path):
    tables = [name for (name,) in sql(path, "SELECT name FROM sqlite_master WHERE type = 'table'")]
    return {table: sql(path, f"SELECT * FROM {table} ORDER BY rowid") for table in tables}


def test_every_row_arrives_byte_for_byte_but_for_the_renamed_keys(path):
    before = json.dumps(dump(path))
    for old, new in RENAMED.items():
        assert rf"\"{old}\":" in before
        before = before.replace(rf"\"{old}\":", rf"\"{new}\":")
    old = json.loads(before.replace('["guests",', '["named_users",'))
    with contextlib.closing(Store(path)):
        assert not path.with_name("state.db-wal").stat().st_size
    new = json.loads(json.dumps(dump(path)))
    for bucket in old["buckets"]:
        bucket[2] = bucket[2].replace('"jobs":[],"pools":{},', "").removesuffix("}") + ',"owners":[]}'
    in_use = {job[1] for job in old["managed_jobs"] if not job[2]}
    in_use |= {each for pool in old["pools"] for each in json.loads(pool[2])["submissions"].values()}
    assert 2 <= len(in_use) < len(old["submissions"])
    assert [row[1:] for row in new.pop("records")] == [
        *(["volume", key, ended, record, state] for key, ended, _, record, state in old.pop("volumes")),
        *(["bucket", key, False, record, state] for key, record, state in old.pop("buckets")),
        *(["pool", key, False, record, state] for key, record, state in old.pop("pools")),
        *(["submission", key, key not in in_use, record, "null"] for key, record in old.pop("submissions")),
        *(
            ["managed_job", f"{key:019}", ended, record, f'"{submission}"']
            for key, submission, ended, record in old.pop("managed_jobs")
        ),
    ]
    assert new == old | {"alembic_version": [["0005"]]}


def test_a_bucket_stays_in_use_by_its_job_and_its_pool(path, tmp_path):
    [(job,)] = sql(path, "SELECT min(id) FROM managed_jobs WHERE NOT ended")
    pool = json.loads(sql(path, "SELECT record FROM pools")[0][0])
    users = json.dumps({"clusters": [], "jobs": [job], "pools": {pool["name"]: pool["created_at"]}})
    sql(path, "UPDATE buckets SET custody = json_patch(custody, ?)", users)
    with contextlib.closing(Store(path)) as store:
        engine = EngineContext(Home(tmp_path), store)
        engine.owners.register(ManagedOwners(ManagedRecords(engine)))
        assert set(map(engine.buckets.users, engine.buckets.made)) == {(f"managed job {job}", f"pool {pool['name']}")}


def test_a_users_own_names_are_not_renamed(path):
    variables = dict.fromkeys(RENAMED, '"patience":1')
    sql(path, "UPDATE operations SET arguments = json_set(arguments, '$.variables', json(?))", json.dumps(variables))
    with contextlib.closing(Store(path)) as store:
        assert [arguments.variables for _, arguments in store.open_operations(Arguments)] == [variables]


def test_a_garbled_record_is_left_to_be_found_when_it_is_read(path):
    sql(path, "UPDATE operations SET arguments = CAST(x'7b22ff' AS TEXT) WHERE ended")
    with contextlib.closing(Store(path)) as store:
        assert store.open_operations(Arguments)
        with pytest.raises(DatabaseDamaged):
            store.arguments(store.operations(None, 100)[-1].id, Arguments)


def test_a_failure_in_the_last_step_changes_nothing(path):
    sql(path, "CREATE TRIGGER fails BEFORE UPDATE ON alembic_version BEGIN SELECT raise(ABORT, 'failed'); END")
    before = dump(path)
    with pytest.raises(EngineError, match="failed"):
        Store(path)
    assert dump(path) == before
