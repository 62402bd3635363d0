"""With the database damaged, or moved away, every machine can still be seen and ended."""

import contextlib
import json

import pytest

from core.store.records import Store
from skytui.model.errors import DatabaseDamaged
from tests.support.app_terminal import Terminal
from tests.support.processes import of_node


def test_machines_of_any_account_or_host_are_found_without_the_database(aws):
    box, database = aws.box, aws.box.home.database
    with aws.credentials_file.open("a") as file:
        file.write(f"\n[lab]\naws_access_key_id = {aws.new_account()}\naws_secret_access_key = x\n")
    box.launch("usual", "aws")
    box.run("launch", "-y", "-c", "elsewhere", "--infra", "aws", env={"AWS_PROFILE": "lab"})
    box.launch("here", run="sleep 600")
    node, home_id = box.cluster("here").nodes[0], box.home.identity.read_text().strip()
    box.client.stop_engine()
    for path in (box.home.identity, *box.home.traces.iterdir()):  # As in a home from before they were kept.
        path.unlink()
    box.client.stop_engine()

    database.write_bytes(damaged := b"\xde\xad" * 50 + database.read_bytes()[100:])
    refusal = box.run("status", expect=1).stderr
    assert f"{database} is damaged: file is not a database" in refusal
    assert "`skytui orphans`" in refusal
    listing = box.run("orphans", "-y", "-o", "json", expect=1)
    assert "in use are listed too" in listing.stderr
    assert "-y removes nothing" in listing.stderr
    ours = {each["cluster"]: each for each in json.loads(listing.stdout)["ours"]}
    assert {name: (each["home_id"], each["cost_per_hour"] > 0) for name, each in ours.items()} == {
        "usual": (home_id, True),
        "elsewhere": (home_id, True),
        "here": (home_id, False),
    }
    box.run("orphans", "-y", ours["usual"]["name"])
    assert len(aws.machines()) == 1
    assert database.read_bytes() == damaged

    for_a_backup = [
        box.home.root / folder / "of-unfinished-work"
        for folder in ("secrets", "job-secrets", "config-secrets", "snapshots/objects")
    ]
    for path in for_a_backup:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    database.rename(box.root / "damaged.db")
    assert "may still be running (elsewhere, here)" in box.run("status").stderr
    assert of_node(node)
    assert [path for path in for_a_backup if not path.exists()] == []
    assert "has left elsewhere, here" in box.run("orphans", "-y", expect=1).stderr
    assert aws.machines() and of_node(node)
    for name in ("elsewhere", "here"):
        box.run("orphans", "-y", name)
    assert not (aws.leftovers() or of_node(node) or box.client.user_context().warnings)


def test_after_an_older_database_is_restored_only_what_was_given_up_goes_unnamed(aws):
    box, database = aws.box, aws.box.home.database
    box.launch("purged", "aws")
    with aws.offline():
        box.finish(box.client.down("purged", purge=True))
    assert not box.client.user_context().warnings
    box.client.stop_engine()
    backup = database.read_bytes()
    box.launch("busy", "aws", num_nodes=2, run="sleep 600")
    box.client.stop_engine()
    for path in (*database.parent.glob("state.db*"), *box.home.traces.iterdir()):  # The whole home was restored.
        path.unlink()
    database.write_bytes(backup)

    listed = {(each["cluster"], each["may_be_in_use"]) for each in box.json("orphans")["ours"]}
    assert listed == {("purged", False), ("busy", True)}
    assert "has left busy" in box.run("orphans", "-y", expect=1).stderr
    assert "may be in use: busy" in box.run("orphans", input="y\n").stderr
    assert len(aws.machines()) == 2
    box.run("orphans", "-y", "busy")
    assert not aws.leftovers()


def test_damage_that_is_found_later_is_refused_until_a_backup_is_in_its_place(sandbox):
    box, database = sandbox, sandbox.home.database
    box.launch("c", run="echo the-job")
    box.output("c")
    box.client.stop_engine()
    with contextlib.closing(Store(database)) as store:
        store.set_fact("ballast", "x" * (9 << 20))  # Too much to check at each start.
    backup = database.read_bytes()
    page = backup.index(b'"command":"echo the-job"') // 4096 * 4096
    database.write_bytes(damaged := backup[:page] + bytes(4096) + backup[page + 4096 :])

    assert f"{database} is damaged" in box.run("queue", "c", expect=1).stderr
    with Terminal(box.command(), box.env, box.project, size=(160, 30)) as terminal:
        terminal.sees("state.db is damaged", "`skytui orphans`", "backup")
    with pytest.raises(DatabaseDamaged):
        box.client.clusters()
    assert [each.cluster for each in box.client.orphans().ours] == ["c"]
    assert database.read_bytes() == damaged

    for path in database.parent.glob("state.db*"):
        path.unlink()
    database.write_bytes(backup)
    assert box.output("c") == b"the-job\n"
    assert not box.client.orphans().ours
