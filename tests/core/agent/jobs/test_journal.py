import os

from core.agent.base.folder import NodeFolder
from core.agent.jobs.journal import Journal


def test_a_journal_that_was_deleted_starts_anew_without_a_hole(tmp_path):
    folder = NodeFolder("n", str(tmp_path))
    os.makedirs(folder.root)
    journal = Journal(folder)
    journal.update(1, status="RUNNING", reason="a long first line")
    os.unlink(folder.journal)
    with journal.editing():
        journal.update(2, status="PENDING")
    assert Journal(folder).refresh() == list(journal.jobs.values()) == [{"id": 2, "status": "PENDING"}]
