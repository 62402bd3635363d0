"""Moves volumes, buckets, pools, managed jobs and submissions into one table, and renames some stored fields."""

import sqlite3
from collections.abc import Callable
from typing import cast

import msgspec
from alembic import op
from sqlalchemy import Boolean, Column, Index, Integer, Text, UniqueConstraint

revision = "0005"
down_revision = "0004"

_SUBMISSION_IS_IN_USE = """
    id IN (SELECT submission_id FROM managed_jobs WHERE NOT ended)
    OR EXISTS (SELECT 1 FROM pools WHERE instr(charter, '"' || submissions.id || '"'))
"""
# Each old table's kind, key, ended, record and state, and the order in which its rows were read.
_MOVES = {
    "volumes": ("'volume', id, ended, record, custody", "created_at, rowid"),
    "buckets": ("'bucket', id, 0, record, CAST(bucket_state(CAST(custody AS BLOB)) AS TEXT)", "rowid"),
    "pools": ("'pool', name, 0, record, charter", "rowid"),
    "submissions": (f"'submission', id, NOT ({_SUBMISSION_IS_IN_USE}), record, 'null'", "rowid"),
    "managed_jobs": ("""'managed_job', printf('%019d', id), ended, record, '"' || submission_id || '"'""", "id"),
}


def upgrade() -> None:
    driver = cast(sqlite3.Connection, op.get_bind().connection.driver_connection)
    driver.create_function("bucket_state", 1, _bucket_state)
    driver.create_function("arguments", 1, _renaming({"patience": "retry_timeout", "steering": "managed_options"}))
    driver.create_function("cluster", 1, _renaming({"reprieved_until": "extended_until"}, inside="budget"))
    op.create_table(
        "records",
        Column("id", Integer, primary_key=True),
        Column("kind", Text, nullable=False),
        Column("key", Text, nullable=False),
        Column("ended", Boolean, nullable=False),
        Column("record", Text, nullable=False),
        Column("state", Text, nullable=False),
        UniqueConstraint("kind", "key"),
        Index("ix_records_ended_kind", "ended", "kind"),
    )
    for table, (columns, order) in _MOVES.items():
        op.execute(
            f"INSERT INTO records (kind, key, ended, record, state) SELECT {columns} FROM {table} ORDER BY {order}"
        )
    for table in reversed(_MOVES):
        op.drop_table(table)
    op.execute("UPDATE operations SET arguments = CAST(arguments(CAST(arguments AS BLOB)) AS TEXT)")
    op.execute("UPDATE clusters SET record = CAST(cluster(CAST(record AS BLOB)) AS TEXT)")
    op.execute("UPDATE facts SET name = 'named_users' WHERE name = 'guests'")


def _bucket_state(stored: bytes) -> bytes:
    """Replace a bucket's `jobs` and `pools` by `owners`, which has the ids of both."""
    try:
        fields = msgspec.json.decode(stored, type=dict[str, msgspec.Raw])
        jobs = msgspec.json.decode(fields.pop("jobs", b"[]"), type=list[int])
        pools = msgspec.json.decode(fields.pop("pools", b"{}"), type=dict[str, float])
    except ValueError:
        return stored
    owners = [*(f"job/{job}" for job in jobs), *(f"pool/{name}/{created_at}" for name, created_at in pools.items())]
    return _renaming({"fillings": "uploads_done"})(msgspec.json.encode({**fields, "owners": owners}))


def _renaming(names: dict[str, str], inside: str = "") -> Callable[[bytes], bytes]:
    """Return a function that renames keys of one JSON object. Values, which hold users' text, keep every byte."""

    def rename(stored: bytes) -> bytes:
        try:
            fields = msgspec.json.decode(stored, type=dict[str, msgspec.Raw])
        except ValueError:  # It is null, or garbled. The store reports a garbled record when it is read.
            return stored
        if not inside:
            fields = {names.get(name, name): value for name, value in fields.items()}
        elif inside in fields:
            fields[inside] = msgspec.Raw(_renaming(names)(bytes(fields[inside])))
        return msgspec.json.encode(fields)

    return rename
