"""The schema. Records are stored whole as JSON; what is searched or sorted by has a column too."""

import msgspec
from sqlalchemy import (
    Boolean,
    Column,
    Executable,
    Float,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
)
from sqlalchemy.dialects.sqlite import insert

REVISION = "0005"
metadata = MetaData()
_NO_CALLERS = {"has_callers": False}  # `Store.mentions` searches every table without this mark.

facts = Table("facts", metadata, Column("name", Text, primary_key=True), Column("value", Text, nullable=False))
clusters = Table(
    "clusters",
    metadata,
    Column("id", Text, primary_key=True),
    Column("name", Text, nullable=False, index=True),
    Column("ended", Boolean, nullable=False, index=True),
    Column("created_at", Float, nullable=False),
    Column("record", Text, nullable=False),
    Column("placement", Text, nullable=False),
)
jobs = Table(
    "jobs",
    metadata,
    Column("cluster_id", Text, ForeignKey("clusters.id"), primary_key=True),
    Column("id", Integer, primary_key=True),
    Column("status", Text, nullable=False, index=True),
    Column("submitted_at", Float, nullable=False, index=True),
    Column("record", Text, nullable=False),
    info=_NO_CALLERS,
)
operations = Table(
    "operations",
    metadata,
    Column("id", Text, primary_key=True),
    Column("cluster_id", Text, ForeignKey("clusters.id"), nullable=False, index=True),
    Column("ended", Boolean, nullable=False, index=True),
    Column("created_at", Float, nullable=False, index=True),
    Column("record", Text, nullable=False),
    Column("arguments", Text, nullable=False),
)
events = Table(
    "events",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("cluster_id", Text, ForeignKey("clusters.id"), nullable=False, index=True),
    Column("record", Text, nullable=False),
    info=_NO_CALLERS,
)
# This has every other kind of record. See record_table.py.
records = Table(
    "records",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("key", Text, nullable=False),
    Column("ended", Boolean, nullable=False),
    Column("record", Text, nullable=False),
    Column("state", Text, nullable=False),
    UniqueConstraint("kind", "key"),
    Index("ix_records_ended_kind", "ended", "kind"),
)


def encode(record: object) -> str:
    return msgspec.json.encode(record).decode()


def upsert(table: Table, *unique: str) -> Executable:
    """Return a statement that inserts a row, or updates the one with the same primary key or `unique` columns."""
    statement = insert(table)
    changing = {column.name: statement.excluded[column.name] for column in table.c if not column.primary_key}
    return statement.on_conflict_do_update(index_elements=unique or list(table.primary_key), set_=changing)
