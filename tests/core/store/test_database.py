import contextlib
import sqlite3

import pytest
import sqlalchemy
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from hypothesis import given
from hypothesis import strategies as st

from core.agent.host.disks import is_on_network
from core.store import database, log_files, tables
from core.store.database import MIGRATIONS
from core.store.records import Store
from tests.support.properties import examples


def files_of(folder):
    return {path.name: path.read_bytes() for path in folder.glob("state.db*")}


def schema_of(path):
    """Return the schema as SQLite itself reports it, which misses less than Alembic's comparison."""
    with contextlib.closing(sqlite3.connect(path)) as connection:

        def ask(pragma, name):
            return connection.execute(f"SELECT * FROM pragma_{pragma}(?)", (name,)).fetchall()

        return {
            table: (
                ask("table_xinfo", table),
                sorted(row[2:] for row in ask("foreign_key_list", table)),
                sorted((*row[1:], ask("index_xinfo", row[1])) for row in ask("index_list", table)),
                connection.execute(f"SELECT * FROM {table}").fetchall() if table == "alembic_version" else None,
            )
            for (table,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        }


def test_the_migrations_build_the_schema_that_a_new_database_gets(tmp_path):
    engine = sqlalchemy.create_engine(f"sqlite:///{tmp_path}/migrated.db")
    database._migrate(engine)
    with engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []
    engine.dispose()
    assert ScriptDirectory(str(MIGRATIONS)).get_current_head() == tables.REVISION
    Store(tmp_path / "state.db").close()
    assert schema_of(tmp_path / "state.db") == schema_of(tmp_path / "migrated.db")
    assert schema_of(tmp_path / "state.db").keys() == {*tables.metadata.tables, "alembic_version"}


def test_a_home_keeps_its_id_and_one_from_before_the_file_gets_that(tmp_path):
    def home_id():
        with contextlib.closing(Store(tmp_path / "state.db")) as store:
            return store.home_id

    first = home_id()
    (tmp_path / "home-id").unlink()
    assert home_id() == first
    (tmp_path / "state.db").unlink()
    assert home_id() == first


def test_a_database_from_a_newer_version_is_refused_untouched(sandbox):
    Store(sandbox.home.database).close()
    with contextlib.closing(sqlite3.connect(sandbox.home.database)) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = '9999'")
    before = files_of(sandbox.home.root)
    refused = sandbox.run("status", expect=1)
    assert "newer skytui" in refused.stderr
    assert "Upgrade" in refused.stderr
    assert files_of(sandbox.home.root) == before
    sandbox.home.database.unlink()


def test_the_innermost_mount_decides_whether_a_home_is_on_the_network():
    mounts = [("/", "ext4"), ("/home", "nfs4"), ("/home/me/scratch", "xfs")]
    assert is_on_network("/home/me/.skytui", mounts)
    assert not is_on_network("/home/me/scratch/.skytui", mounts)
    assert not is_on_network("/homes", mounts)


@examples(100)
@given(st.text("a\n", max_size=30), st.integers(1, 8))
def test_tail_counts_lines_across_blocks(tmp_path_factory, text, lines):
    path = tmp_path_factory.getbasetemp() / "tail.log"
    path.write_text(text)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(log_files, "CHUNK", 4)
        assert text[log_files.tail_offset(path, lines) :] == "".join(text.splitlines(keepends=True)[-lines:])
