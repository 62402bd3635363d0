"""Records as the JSON that rows hold."""

import msgspec
from msgspec import Struct
from sqlalchemy import Executable, Table
from sqlalchemy.dialects.sqlite import insert


def encode(record: Struct) -> str:
    return msgspec.json.encode(record).decode()


def upsert(table: Table) -> Executable:
    statement = insert(table)
    changing = {column.name: statement.excluded[column.name] for column in table.c if not column.primary_key}
    return statement.on_conflict_do_update(index_elements=list(table.primary_key), set_=changing)
