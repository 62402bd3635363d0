"""Each job runs its own files, and an upload destroys nothing that was written on the node."""

import os
import shutil
import stat
from pathlib import Path

import pytest

from core.agent.base.deletion import delete_tree
from skytui.model.errors import NodeError, SkytuiError
from skytui.model.requests import CopyRequest, LaunchRequest
from skytui.model.resources import Amount, Resources
from skytui.model.task import Task
from tests.support.pseudo_terminal import PseudoTerminal
from tests.support.trees import git, make, needs_git
from tests.support.waiting import until

WAIT = "echo began; until [ -e ~/go ]; do sleep 0.05; done"


@pytest.fixture
def dev(sandbox):
    sandbox.launch("dev")
    sandbox.node = sandbox.node_home("dev")
    sandbox.workdir = sandbox.node / "sky_workdir"
    return sandbox


def submit(box, run, kind="exec", on_conflict=None, outputs=(), resources=None, **task):
    task = Task(run=run, resources=(resources or Resources(),), **({"workdir": "."} | task))
    request = LaunchRequest(task=task, cluster="dev", on_conflict=on_conflict, outputs=outputs)
    return box.finish(getattr(box.client, kind)(request)).job_id


def begin(box, before="true", then="true", **options):
    """Start a job that waits for ~/go."""
    job = submit(box, f"{before}; {WAIT}; {then}", **options)
    box.wait_for_output("dev", "began", job)
    return job


def said(box, job):
    """Return a job's own lines, and those of skytui."""
    lines = box.output("dev", job).decode().splitlines()
    ours = [line for line in lines if line.startswith("skytui: ")]
    return [line for line in lines if line not in (*ours, "began")], "\n".join(ours)


def test_queued_jobs_each_run_their_own_version_even_with_the_same_size_and_time(dev):
    whole = Resources(cpus=Amount(value=dev.cluster("dev").nodes[0].shape.cpus))
    begin(dev, resources=whole, workdir=None)
    jobs = []
    for rate in "123":
        dev.write("config.py", f"rate = {rate}")
        os.utime(dev.project / "config.py", (5, 5))
        jobs.append(submit(dev, "python3 -c 'import config; print(config.rate)'", resources=whole))
    jobs.append(submit(dev, "cat config.py", resources=whole, workdir=None))
    dev.write("config.py", "rate = 4")
    (dev.node / "go").touch()
    assert [said(dev, job) for job in jobs] == [(["1"], ""), (["2"], ""), (["3"], ""), (["rate = 3"], "")]
    assert stat.S_IMODE(dev.workdir.stat().st_mode) == 0o700


def test_a_job_that_would_disturb_a_running_one_gets_a_tree_with_what_was_there_before(dev):
    make(dev.project, **{"main.py": "import lib; print(lib.x)", "lib.py": "x = 1", "patched": "a", "ckpt/.keep": ""})
    setup = "mkdir .venv out ~/vol; echo env >.venv/tool; echo old >out/model; echo b >>patched"
    setup += "; rm -r ckpt; ln -s ~/vol ckpt"
    first = begin(dev, "python3 main.py; echo 1 >mine.log", "python3 main.py; ls", kind="launch", setup=setup)
    dev.write("../extra", "copied")
    dev.finish(dev.client.copy(CopyRequest(cluster="dev", upload=True, sources=("../extra",), target="sky_workdir/")))
    dev.write("added", "")
    assert said(dev, submit(dev, "pwd")) == ([str(dev.workdir)], "")

    dev.write("lib.py", "x = 2")
    (dev.project / "added").unlink()
    run = "python3 main.py; cat .venv/tool patched extra; echo; ls; echo new >out/model; echo c >ckpt/2"
    second = submit(dev, run, kind="launch", setup="mkdir made", outputs=("out",))
    lines, notes = said(dev, second)
    assert lines[:4] == ["2", "env", "ab", "copied"]
    assert set(lines[4:]) - {"__pycache__"} == {"ckpt", "extra", "lib.py", "made", "main.py", "out", "patched"}
    assert f"runs in ~/sky_workdir/.jobs/{second}" in notes and "mine.log" in notes
    assert dev.client.job("dev", second).folder == f"~/sky_workdir/.jobs/{second}"
    assert [(dev.workdir / name).read_text() for name in ("out/model", f".jobs/{second}/out/model")] == [
        "old\n",
        "new\n",
    ]
    assert (dev.node / "vol/2").exists() and (dev.workdir / "made").is_dir()
    assert f"sees the files of job {first}" in dev.run("exec", "dev", "true").stderr

    (dev.node / "go").touch()
    lines = said(dev, first)[0]
    assert lines[:2] == ["1", "1"] and "added" in lines
    assert said(dev, submit(dev, "python3 main.py", workdir=None)) == (["2"], "")


def test_what_was_written_on_the_node_stays_or_is_kept_under_a_name_that_is_shown(dev):
    make(dev.project, **{"results.csv": "head\n", "gone": "1", "data/a": "1", "data/b": "1", "deleted": "1"})
    run = "echo row >>results.csv; echo 2 >>gone; echo theirs >new; rm deleted; mv data ~/keep; ln -s ~/keep data"
    said(dev, submit(dev, run))
    (dev.project / "gone").unlink()
    (dev.project / "data/a").unlink()
    assert said(dev, submit(dev, "cat results.csv gone deleted")) == (["head", "row", "12", "1"], "")
    make(dev.project, **{"results.csv": "other\n", "new": "mine\n"})
    lines, notes = said(dev, submit(dev, "cat results.csv new results.csv.before-job-3 new.before-job-3"))
    assert lines == ["other", "mine", "head", "row", "theirs"]
    assert "new.before-job-3, results.csv.before-job-3" in notes

    dev.write("data/b", "2")
    refused = dev.ended_job("dev", submit(dev, "cat data/b"))
    assert (refused.status, "data/b has changed at the source" in refused.reason) == ("FAILED", True)
    assert said(dev, submit(dev, "cat data/b", on_conflict="in_place"))[0] == ["1"]
    assert (dev.workdir / "data").is_symlink() and sorted(os.listdir(dev.node / "keep")) == ["a", "b"]


@pytest.mark.parametrize(
    ("files", "run", "cause"),
    [
        ({}, "cat ~/sky_workdir/v", "the task names sky_workdir"),
        ({"go.sh": "cd ~/sky_workdir; cat v"}, "sh go.sh", "go.sh names sky_workdir"),
        ({}, "cat ../sky_*/v", "starts with ../"),
        ({"pyproject.toml": ""}, "cat v", "installed as editable"),
    ],
)
def test_a_job_that_needs_the_workdir_itself_waits_and_says_for_what(dev, files, run, cause):
    make(dev.project, v="1", **files)
    make(dev.node, **{"env/lib/python3.11/site-packages/project.pth": f"{dev.workdir}\n"})
    first = begin(dev, then="cat v")
    dev.write("v", "2")
    waiting = dev.client.job("dev", submit(dev, run))
    assert (waiting.status, waiting.blocked_by) == ("PENDING", (first,))
    assert all(word in waiting.reason for word in (cause, f"job {first}", "--in-place", "--replace"))
    (dev.node / "go").touch()
    assert [said(dev, job)[0] for job in (first, waiting.id)] == [["1"], ["2"]]


def downloaded(box, job):
    until(lambda: box.client.job("dev", job).outputs.status != "WAITING")
    return [path.read_text() for path in Path(box.client.job("dev", job).outputs.folder).rglob("m.pt")]


@pytest.mark.parametrize(
    ("first", "second", "waits"),
    [
        ("**/*.pt", "**/*.pt", False),
        ("out-$SKYPILOT_NODE_RANK", "out-$SKYPILOT_NODE_RANK", False),
        ("out-0/m.pt", None, False),
        ("~/sky_workdir/out-0", None, False),
        ("out-0", "~/sky_workdir/out-0", True),
        (".", ".", True),
        (".", None, True),
        ("link/m.pt", "link/m.pt", True),
    ],
)
def test_a_job_never_writes_to_the_output_of_one_that_runs_beside_it(dev, first, second, waits):
    folder = "link" if "link" in first else "out-0"
    make(dev.workdir, **{"out-0/m.pt": "old"})
    make(dev.node, **{"volume/other": ""})
    (dev.workdir / "link").symlink_to(dev.node / "volume")
    dev.write("v", "1")
    write = f"cat v >{folder}/m.pt"
    one = begin(dev, then=f"{write}; touch ~/wrote; until [ -e ~/end ]; do sleep 0.05; done", outputs=(first,))
    dev.write("v", "2")
    two = submit(dev, f"until [ -e ~/wrote ]; do sleep 0.05; done; {write}", outputs=(second,) if second else ())
    assert dev.client.job("dev", two).blocked_by == ((one,) if waits else ())
    if not waits:
        until(lambda: (dev.workdir / f".jobs/{two}/out-0").exists())
    (dev.node / "go").touch()
    if not waits:
        dev.ended_job("dev", two)
    (dev.node / "end").touch()
    assert downloaded(dev, one) == ["1"]
    assert not second or downloaded(dev, two) == ["2"]


def test_a_folder_that_setup_left_empty_is_not_shared(dev):
    dev.write("v", "1")
    first = begin(dev, then="cat v >ckpt/m; cat ckpt/m", kind="launch", setup="mkdir -p ckpt/last")
    dev.write("v", "2")
    second = submit(dev, "cat v | tee ckpt/last/m logs/m", kind="launch", setup="mkdir logs")
    assert said(dev, second)[0] == ["2"]
    (dev.node / "go").touch()
    assert said(dev, first)[0] == ["1"]
    assert (os.listdir(dev.workdir / "ckpt/last"), os.listdir(dev.workdir / "logs")) == ([], [])


def test_an_output_is_safe_from_an_earlier_job_whose_tree_links_to_it(dev):
    make(dev.workdir, **{"out/m.pt": "old"})
    dev.write("v", "1")
    first = submit(dev, "echo began; sleep 600")
    dev.wait_for_output("dev", "began", first)
    dev.write("v", "2")
    linked = begin(dev, then="cat v >out/m.pt; touch ~/wrote")
    dev.run("cancel", "-y", "dev", str(first))
    dev.ended_job("dev", first)
    dev.write("v", "3")
    last = submit(dev, "cat v >out/m.pt; touch ~/go; until [ -e ~/wrote ]; do sleep 0.05; done", outputs=("out",))
    assert (downloaded(dev, last), dev.ended_job("dev", linked).status) == (["3"], "SUCCEEDED")


def test_in_place_and_replace_by_flag_and_by_answer(dev):
    dev.write("v", "1")
    first = begin(dev, then="cat v")
    dev.write("v", "2")
    assert dev.run("exec", "dev", "--workdir", ".", "--in-place", "cat v").stdout == "2"
    until(lambda: dev.client.job("dev", first).files_changed_by == first + 1)
    dev.run("exec", "dev", "--in-place", "--replace", "true", expect=2)

    dev.write("v", "3")
    command = dev.command("exec", "dev", "--workdir", ".", "echo version $(cat ~/sky_workdir/v)")
    with PseudoTerminal(command, dev.env, dev.project) as terminal:
        terminal.wait_for("[W/i/r]")
        terminal.send("r\r")
        terminal.wait_for("version 3")
    assert dev.ended_job("dev", first).reason == f"replaced by job {first + 2}"

    second = begin(dev)
    dev.write("v", "4")
    assert dev.run("exec", "dev", "--workdir", ".", "--replace", "cat v").stdout == "4"
    assert dev.client.job("dev", second).status == "CANCELLED"


def test_a_changed_mount_waits_for_the_jobs_that_came_first_and_then_reaches_every_node(sandbox):
    box, mounts = sandbox, {"~/cfg": "cfg", "b.txt": "cfg"}
    make(box.project, **{"cfg": "1", "w/b.txt": "of the workdir"})
    box.launch("dev", num_nodes=2, workdir="w", file_mounts=mounts)
    first = begin(box, then="cat ~/cfg b.txt", workdir="w")
    box.write("cfg", "2")
    assert not box.launch("dev", file_mounts={"~/other": "cfg"}).job_id
    second = submit(box, "cat ~/cfg b.txt", kind="launch", workdir="w", file_mounts=mounts)
    box.write("cfg", "3")
    assert box.client.job("dev", second).blocked_by == (first,)
    (box.node_home("dev") / "go").touch()
    assert (said(box, first)[0], said(box, second)[0]) == (["11"], ["(rank 0) 22"])
    assert (box.node_home("dev", 1) / "cfg").read_text() == "2"


def test_a_mount_neither_replaces_nor_deletes_a_volumes_own_files(dev, tmp_path):
    make(tmp_path, **{"volume/labels.csv": "theirs", "volume/same": "same"})
    (dev.node / "data").symlink_to(tmp_path / "volume")
    make(dev.project, **{"labels.csv": "mine", "d/same": "same", "d/ours": "1"})
    with pytest.raises(NodeError, match=r"labels\.csv exists, and skytui did not put it there"):
        dev.launch("dev", file_mounts={"~/data/labels.csv": "labels.csv"})
    dev.launch("dev", file_mounts={"~/data": "d"})
    assert (tmp_path / "volume/ours").exists()
    shutil.rmtree(dev.project / "d")
    dev.write("d/other", "")
    dev.launch("dev", file_mounts={"~/data": "d"})
    kept = {path.name: path.read_text() for path in (tmp_path / "volume").iterdir()}
    assert kept == {"labels.csv": "theirs", "same": "same", "other": ""}


def test_files_are_those_of_the_submission_although_they_are_sent_later(dev):
    dev.write("v", "1")
    slow = dev.client.stop("dev")
    launch = dev.client.launch(LaunchRequest(task=Task(run="cat v", workdir="."), cluster="dev"))
    dev.write("v", "2")
    dev.kill_engine()
    dev.finish(slow)
    assert said(dev, dev.finish(launch).job_id)[0] == ["1"]


@needs_git
def test_a_job_records_its_commit_whether_the_tree_was_dirty_and_its_digest(dev):
    make(dev.project, **{"w/a": "1"})
    git(dev.project, "init")
    git(dev.project, "add", ".")
    git(dev.project, "commit", "-m", "first")
    commit = git(dev.project, "rev-parse", "HEAD").decode().strip()
    for text in "121":
        dev.write("w/a", text)
        submit(dev, "true", workdir="w")
    jobs = sorted(dev.json("queue", "dev"), key=lambda job: job["id"])
    assert [(job["git_commit"], job["git_dirty"]) for job in jobs] == [(commit, False), (commit, True), (commit, False)]
    assert jobs[0]["files_digest"] == jobs[2]["files_digest"] != jobs[1]["files_digest"]


def test_copies_follow_cp_and_reach_any_depth(dev):
    def copy(target, *sources):
        dev.finish(dev.client.copy(CopyRequest(cluster="dev", upload=False, sources=sources, target=target)))

    deep = "d/" * 1100
    said(dev, submit(dev, f"mkdir -p x y {deep}; echo x >x/m; echo y >y/m; echo deep >{deep}f", workdir=None))
    with pytest.raises(SkytuiError, match="which this copy has just made"):
        copy(".", "sky_workdir/x/m", "sky_workdir/y/m")
    assert (dev.project / "m").read_text() == "x\n"
    copy(".", "sky_workdir/d")
    assert (dev.project / deep / "f").read_text() == "deep\n"
    said(dev, submit(dev, f"cd {deep} && mkdir -p {deep} && cd {deep} && touch f", workdir=None))
    dev.finish(dev.client.down("dev"))
    assert not dev.node.exists()
    assert not delete_tree(str(dev.project / "d"), set())


def test_a_job_without_a_workdir_runs_the_last_upload_but_looks_at_the_running_jobs_folder(dev):
    dev.write("src/main.py", "print('old')")
    begin(dev, "echo step 1 >train.log")
    dev.write("src/main.py", "print('new')")
    dev.ended_job("dev", submit(dev, "true"))
    for command in ("python3 src/main.py", "cd src && A=1 python3 -u -m main"):
        assert said(dev, submit(dev, command, workdir=None))[0] == ["new"]
    assert said(dev, submit(dev, "cat train.log src/main.py", workdir=None))[0] == ["step 1", "print('old')"]
    (dev.node / "go").touch()


def test_what_an_earlier_run_of_the_same_command_wrote_is_not_shared_between_its_later_runs(dev):
    train = f"{WAIT}; mkdir -p ckpt; cp rate ckpt/model; cat data"
    said(dev, submit(dev, "echo shared >data"))
    (dev.node / "go").touch()
    dev.write("rate", "0")
    said(dev, submit(dev, train))
    (dev.node / "go").unlink()
    jobs = []
    for rate in "123":
        dev.write("rate", rate)
        jobs.append(submit(dev, train))
        dev.wait_for_output("dev", "began", jobs[-1])
    (dev.node / "go").touch()
    assert [said(dev, job)[0] for job in jobs] == [["shared"]] * 3
    folders = [dev.workdir, *(dev.workdir / f".jobs/{job}" for job in jobs[1:])]
    assert [(folder / "ckpt/model").read_text() for folder in folders] == ["1", "2", "3"]
    assert (folders[1] / "data").is_symlink()
