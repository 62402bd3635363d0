import os
import shutil
import subprocess

import pytest

from skytui.model.errors import BadInput, NothingFits, SkytuiError
from skytui.model.requests import CopyRequest
from skytui.model.task import GitWorkdir, Task


def tree(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_symlink() or path.is_file()}


def fill(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return str(folder)


def notes(box, operation):
    return box.home.operation_log(operation.id).read_text()


def test_a_workdir_is_synced_incrementally_and_the_jobs_files_stay(sandbox):
    box, source = sandbox, sandbox.project
    names = ["data/big.bin", "src/pkg/data/__init__.py", "a.json", "config.json", "old/gone.py", "edited.txt", "kind"]
    fill(source, dict.fromkeys(names, "1") | {".gitignore": "data/*\n*.json\n!config.json\n"})
    (source / "self").symlink_to(".")
    box.launch("c", num_nodes=2, workdir=".", run="echo job >result.txt; echo job >>edited.txt")
    box.output("c")
    workdir = box.node_home("c", 1) / "sky_workdir"
    kept = {".gitignore", "src/pkg/data/__init__.py", "config.json", "self", "result.txt", "edited.txt"}
    assert tree(workdir) == kept | {"old/gone.py", "kind"}
    assert os.readlink(workdir / "self") == "."

    shutil.rmtree(source / "old")
    (source / "edited.txt").unlink()
    (source / "kind").unlink()
    fill(source, {"config.json": "2", "kind/inner": "3"})
    assert "2 files (2 B) sent, 2 removed" in notes(box, box.launch("c", workdir="."))
    assert tree(workdir) == kept | {"kind/inner"}
    assert not (workdir / "old").exists()
    assert (workdir / "config.json").read_text() == "2"
    assert "workdir: up to date" in notes(box, box.exec("c", "true", workdir="."))


def test_mounts_of_files_and_folders_which_exec_skips(box, tmp_path):
    folder = fill(tmp_path / "a folder", {"x": "1", "y": "2", ".gitignore": "x", ".skyignore": "y"})
    mounts = {"~/deep/er $(x)": folder, "~/one.txt": f"{folder}/x", "relative.txt": f"{folder}/y"}
    box.exec("c", "true", file_mounts=mounts)
    home = box.node_home("c", 1)
    assert not (home / "one.txt").exists()
    box.launch("c", file_mounts=mounts)
    assert tree(home / "deep/er $(x)") == {"x", ".gitignore", ".skyignore"}
    assert ((home / "one.txt").read_text(), (home / "sky_workdir/relative.txt").read_text()) == ("1", "2")
    assert box.client.upload_size(Task(file_mounts=mounts)).files == 5


@pytest.mark.parametrize("target", ["/tmp/out", "~/../out", "a/../../../out"])
def test_a_local_mount_outside_the_nodes_folder_is_refused(box, tmp_path, target):
    with pytest.raises(NothingFits, match="outside the node's own folder"):
        box.launch("new", file_mounts={target: str(tmp_path)})
    assert [cluster.name for cluster in box.client.clusters()] == ["c"]


def test_a_missing_source_is_refused_before_anything_is_made(box):
    with pytest.raises(BadInput, match=r"(?s)workdir .*nowhere is not a folder.*source of the mount ~/x"):
        box.launch("missing", workdir="nowhere", file_mounts={"~/x": "nothing"})
    assert "missing" not in [cluster.name for cluster in box.client.clusters(ended=True)]


def test_the_skytui_home_is_never_uploaded(box):
    box.launch("c", file_mounts={"~/all": str(box.root)})
    assert {path.name for path in (box.node_home("c") / "all").iterdir()} == {"user", "project", "bin"}


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_a_git_workdir_by_branch_tag_and_commit(box, tmp_path):
    def git(*arguments):
        command = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid", *arguments]
        return subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True).stdout.strip()

    def commit(text):
        fill(tmp_path, {"version": text})
        git("add", ".")
        git("commit", "-m", text)
        return git("rev-parse", "HEAD")

    git("init", "-b", "main")
    first, _ = commit("first"), commit("tagged")
    git("tag", "v1")
    git("branch", "fix/lr")
    commit("latest")
    for ref, expected in [
        (None, "latest main origin/main"),
        ("v1", "tagged"),
        (first, "first"),
        (first[:8], "first"),
        ("main", "latest main origin/main"),
        ("fix/lr", "tagged fix/lr origin/fix/lr"),
    ]:
        upstream = "$(git rev-parse --abbrev-ref @{upstream} 2>/dev/null)"
        show = f"echo -n $(cat version) $(git branch --show-current) {upstream}; test -d .git"
        box.exec("c", show, workdir=GitWorkdir(url=f"file://{tmp_path}", ref=ref))
        assert (box.output("c").decode(), box.client.job("c").exit_code) == (expected, 0)
    with pytest.raises(SkytuiError, match="Cannot get nope of"):
        box.exec("c", "true", workdir=GitWorkdir(url=f"file://{tmp_path}", ref="nope"))


def test_copying_to_and_from_a_worker(box, tmp_path):
    def copy(upload, source, target):
        box.finish(box.client.copy(CopyRequest(cluster="c-worker1", upload=upload, sources=(source,), target=target)))

    copy(True, fill(tmp_path / "out", {"a": "1", "sub/b": "2", ".gitignore": "a"}), "~/in/")
    assert tree(box.node_home("c", 1) / "in/out") == {"a", "sub/b", ".gitignore"}
    copy(False, "in/out", str(tmp_path / "back"))
    copy(False, "~/in/out/sub/b", str(tmp_path / "back"))
    assert tree(tmp_path / "back") == {"a", "sub/b", ".gitignore", "b"}
    with pytest.raises(BadInput, match="does not exist on c"):
        copy(False, "nothing", str(tmp_path))
