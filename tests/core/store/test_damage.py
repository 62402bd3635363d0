"""Each kind of damage is refused, and changes no byte. What a crash leaves behind is no damage."""

import contextlib
import random
import shutil

import pytest

from core.store import damage
from core.store.record_table import RecordTable
from core.store.records import Store
from skytui.model.errors import DatabaseDamaged
from skytui.model.volume import Volume

PAGE, FRAME = 4096, 4096 + 24
NOISE = random.Random(0).randbytes(PAGE)


def files_of(path):
    files = path.parent.glob("state.db*")
    return {each.name: each.read_bytes() for each in files if each.suffix != ".db-shm" and each.stat().st_size}


def volumes(store):
    return RecordTable(store, "volume", Volume, Volume)


def add_volumes(store, numbers):
    for number in numbers:
        volume = Volume(id=f"v{number}", name=f"v{number}", type="local-folder", cloud="local", reason="r" * 900)
        volumes(store).save(volume.id, volume, volume)


def overwrite(path, offset, data):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


def truncate(path, size):
    with path.open("r+b") as file:
        file.truncate(size)


def page_with(path, text):
    return path.read_bytes().rindex(text) // PAGE * PAGE


def wal(path):
    return damage.side_file(path, "-wal")


@pytest.fixture(scope="module")
def left_behind(tmp_path_factory):
    """Return a home as a killed engine leaves it: 40 volumes in the file, and 10 more in its WAL."""
    running, killed = tmp_path_factory.mktemp("running"), tmp_path_factory.mktemp("killed")
    with contextlib.closing(Store(running / "state.db")) as store, store.transaction():
        add_volumes(store, range(40))
    with contextlib.closing(Store(running / "state.db")) as store:
        add_volumes(store, range(40, 50))
        shutil.copytree(running, killed, dirs_exist_ok=True)
    return killed


@pytest.fixture
def path(left_behind, tmp_path):
    return shutil.copytree(left_behind, tmp_path / "home") / "state.db"


def count_volumes(path):
    with contextlib.closing(Store(path)) as store:
        return len(volumes(store).open())


HARMS = {
    "header": lambda path: (wal(path).unlink(), overwrite(path, 0, NOISE[:100])),
    "all garbage": lambda path: path.write_bytes(NOISE),
    "cut at a page": lambda path: truncate(path, path.stat().st_size // 2 // PAGE * PAGE),
    "cut in the last page": lambda path: (wal(path).unlink(), truncate(path, path.stat().st_size - 3000)),
    "no length": lambda path: truncate(path, 0),
    "page in the middle": lambda path: overwrite(path, page_with(path, b'"v20"'), NOISE),
    "text of a record": lambda path: overwrite(path, path.read_bytes().rindex(b'"v20"'), b"\0\0\0"),
    "bytes of a record": lambda path: overwrite(path, path.read_bytes().rindex(b'"v20"'), b"\xff\xfe"),
    "header of the WAL": lambda path: overwrite(wal(path), 16, NOISE[:8]),
    "frame of the WAL": lambda path: overwrite(wal(path), 32 + 5 * FRAME + 100, NOISE[:8]),
    "stretch of the WAL": lambda path: overwrite(wal(path), 2 * FRAME, bytes(9 * FRAME)),
}


@pytest.mark.parametrize("checked_whole", [True, False], ids=["small", "large"])
@pytest.mark.parametrize("harm", HARMS)
def test_damage_is_refused_and_kept_and_moving_it_away_keeps_the_homes_id(path, harm, checked_whole, monkeypatch):
    if not checked_whole:
        monkeypatch.setattr(damage, "_CHECKED_WHOLE", 0)
    home_id = path.with_name("home-id").read_text().strip()
    HARMS[harm](path)
    before = files_of(path)
    with pytest.raises(DatabaseDamaged, match=rf"{path} is damaged: .+ `skytui orphans` .+ move state.db"):
        count_volumes(path)
    with pytest.raises(DatabaseDamaged):
        Store(path)  # Also what was found only by reading it.
    assert files_of(path) == before

    path.rename(path.with_name("kept"))  # Its WAL is forgotten, as it will be.
    path.with_name("state.db-shm").unlink()  # This process, unlike an engine, lives on with the old one.
    with contextlib.closing(Store(path)) as store:
        assert (store.home_id, volumes(store).open()) == (home_id, [])
    assert before.get("state.db-wal") in (*files_of(path).values(), *[None] * ("state.db-wal" not in before))


def test_nothing_is_written_once_damage_has_been_found(path, monkeypatch):
    monkeypatch.setattr(damage, "_CHECKED_WHOLE", 0)
    HARMS["page in the middle"](path)
    store = Store(path)
    with pytest.raises(DatabaseDamaged):
        volumes(store).open()
    before = files_of(path)
    with pytest.raises(DatabaseDamaged):
        store.set_fact("a", "b")
    store.close()
    assert files_of(path) == before


@pytest.mark.parametrize(
    ("crash", "count"),
    [
        (lambda path: None, 50),
        (lambda path: truncate(wal(path), wal(path).stat().st_size - 100), 49),
        (lambda path: overwrite(wal(path), wal(path).stat().st_size - FRAME - 2000, NOISE[:512]), 49),
        (lambda path: overwrite(wal(path), wal(path).stat().st_size, bytes(3 * FRAME)), 50),
    ],
    ids=["killed", "last commit cut short", "last commit torn", "grown but not written"],
)
def test_what_a_crash_leaves_opens(path, crash, count):
    crash(path)
    assert count_volumes(path) == count


def test_a_wal_that_has_started_over_is_no_damage(tmp_path):
    with contextlib.closing(Store(tmp_path / "state.db")) as store:
        add_volumes(store, range(20))
        store._disk.connection.execute("PRAGMA wal_checkpoint(RESTART)")
        add_volumes(store, range(20, 23))
        killed = shutil.copytree(tmp_path, tmp_path / "killed")
    assert count_volumes(killed / "state.db") == 23


def test_an_empty_file_in_a_home_that_never_had_records_is_a_new_database(tmp_path):
    (tmp_path / "state.db").touch()
    assert count_volumes(tmp_path / "state.db") == 0
