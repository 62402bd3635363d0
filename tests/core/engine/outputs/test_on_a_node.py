"""What counts as a job's output, how it is set aside, and where each file goes."""

import os
import shutil
from pathlib import Path

import pytest

from core.agent.base.folder import NodeFolder, write_json
from core.agent.outputs import records as output_records
from core.engine.outputs import layout
from core.engine.outputs import planning as output_planning
from skytui.model.errors import BadInput, NodeError
from skytui.model.task import Task


class Node:
    def __init__(self, home):
        self.folder, self.workdir = NodeFolder("n-0", str(home)), home / "sky_workdir"
        os.makedirs(self.folder.root)
        self.workdir.mkdir()
        write_json(self.folder.workdir_record, {"path": str(self.workdir)})

    def write(self, name, text="x"):
        (self.workdir / name).parent.mkdir(parents=True, exist_ok=True)
        (self.workdir / name).write_text(text)

    def begin(self, job_id, *patterns, **more):
        output_records.begin(self.folder, job_id, {"patterns": patterns, "rank": 0, **more}, str(self.workdir))

    def delivered(self, job_id):
        parts = layout.arrange({0: output_records.listing(self.folder, job_id)})
        return {
            os.path.join(part.into, name): Path(part.root, name).read_text() if signature else None
            for part in parts
            for name, signature in part.files.items()
        }


@pytest.fixture
def node(tmp_path):
    return Node(tmp_path)


def test_globs_links_and_odd_names_are_found_and_what_was_there_before_is_not(node):
    node.write("ckpt/earlier.pt")
    node.write("ckpt/rewritten.pt", "old")
    node.begin(1, "ckpt", "runs/*/m.pt", "deep/**/*.csv", "final", "a[1].txt", "~/log-$SKYPILOT_NODE_RANK")
    for name in ("ckpt/rewritten.pt", "runs/a/m.pt", "runs/b/m.pt", "runs/b/other", "deep/x/y/é.csv", "a[1].txt"):
        node.write(name, name)
    node.write("../log-0", "log")
    (node.workdir / "final/empty").mkdir(parents=True)
    for name, target in {"model.pt": "../runs/a/m.pt", "dangling": "nowhere", "loop": ".", "self": "self"}.items():
        (node.workdir / "final" / name).symlink_to(target)
    os.mkfifo(node.workdir / "final/pipe")
    assert node.delivered(1) == {
        "ckpt/rewritten.pt": "ckpt/rewritten.pt",
        "a/m.pt": "runs/a/m.pt",
        "b/m.pt": "runs/b/m.pt",
        "x/y/é.csv": "deep/x/y/é.csv",
        "final/model.pt": "runs/a/m.pt",
        "final/empty": None,
        "a[1].txt": "a[1].txt",
        "log-0": "log",
    }


def test_an_earlier_attempts_files_are_the_jobs_own(node):
    node.write("out/another_jobs")
    os.utime(node.workdir / "out/another_jobs", (100, 100))
    node.write("out/first_attempts")
    node.begin(1, "out", since=200)
    assert list(node.delivered(1)) == ["out/first_attempts"]


def test_a_download_that_the_next_job_overtakes_is_done_again_from_the_copy(node):
    node.begin(1, "m")
    node.begin(2, "still_running")
    node.write("m", "first")
    listed = output_records.listing(node.folder, 1)
    assert output_records.set_aside(node.folder, running=[2]) == ""
    assert output_records.is_intact(node.folder, 1, listed)
    node.write("m", "third job's")
    node.write("still_running", "second")
    assert not output_records.is_intact(node.folder, 1, listed)
    assert (node.delivered(1), node.delivered(2)) == ({"m": "first"}, {"still_running": "second"})
    output_records.release(node.folder, 1)
    assert sorted(os.listdir(f"{node.folder.root}/outputs")) == ["2.json", "lock"]


def test_the_next_job_waits_if_the_disk_has_no_space_for_a_copy(node):
    node.begin(1, "m")
    node.write("m")
    os.truncate(node.workdir / "m", shutil.disk_usage(node.workdir).total + 1)
    assert "no space for a copy" in output_records.set_aside(node.folder, running=[])
    output_records.release(node.folder, 1)
    assert output_records.set_aside(node.folder, running=[]) == ""


def test_only_a_failed_job_that_wrote_nothing_lets_the_disk_go(node):
    for job_id in (1, 2, 3):
        node.begin(job_id, f"out{job_id}")
    node.write("out2")
    assert output_records.undelivered(node.folder, failed=[1, 2]) == [2, 3]


def listing(*matches):
    return {"matches": [{"pattern": "p", "origin": root, "root": root, "files": files} for root, files in matches]}


def test_no_file_replaces_another_and_none_leaves_the_folder():
    parts = layout.arrange(
        {
            0: listing(("/w/a", {"m.pt": "1", "c/0": "2", "f": "3"}), ("/w/b", {"m.pt": "4"}), ("/w/a", {"m.pt": "1"})),
            1: listing(("/w/a", {"m.pt": "5", "c/0": "2", "c/1": "6", "f/g": "7"})),
        }
    )
    assert {os.path.join(part.into, name): sign for part in parts for name, sign in part.files.items()} == {
        "m.pt": "1",
        "c/0": "2",
        "f": "3",
        "b/m.pt": "4",
        "rank-1/m.pt": "5",
        "c/1": "6",
        "rank-1/f/g": "7",
    }
    with pytest.raises(NodeError, match="leaves the target folder"):
        layout.arrange({0: listing(("/w", {"../escaped": "1"}))})


@pytest.mark.parametrize(
    ("asked", "complaint"),
    [
        (["runs/$RNU"], r"\$RNU, which is not set"),
        (["$HF_TOKEN"], "is a secret"),
        (["a/x", "b/$RUN"], "Two outputs are called x"),
        ([""], "has no name"),
        (["$HOME"], "has no name"),
    ],
)
def test_paths_that_cannot_be_right_are_refused(asked, complaint):
    task = Task(envs={"RUN": "x", "HF_TOKEN": "hf_0123456789abcdef"})
    output_planning.check(["a/*.pt", "b/*.pt", "runs/$RUN", "runs/$RUN", "$SKYPILOT_JOB_RANK", "$$5"], [task])
    with pytest.raises(BadInput, match=complaint):
        output_planning.check(asked, [task])
