import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from skytui.files.listing import list_tree
from skytui.model.errors import BadInput
from tests.support.trees import files, files_of_git, git, make, needs_git


def test_a_pattern_with_a_slash_starts_at_its_own_folder(tmp_path):
    make(tmp_path, "data/big.bin", "src/pkg/data/__init__.py", **{".gitignore": "data/*\n"})
    assert files(tmp_path) == {".gitignore", "src/pkg/data/__init__.py"}


def test_negation_and_nested_files(tmp_path):
    rules = {".gitignore": "*.json\n!config.json\nout/\n!out/keep\n", "sub/.gitignore": "!b.json\nconfig.json\n"}
    make(tmp_path, "a.json", "config.json", "sub/b.json", "sub/config.json", "out/keep", **rules)
    assert files(tmp_path) == {*rules, "config.json", "sub/b.json"}


@needs_git
def test_skyignore_replaces_gits_rules(tmp_path):
    git(tmp_path, "init")
    rules = {".gitignore": "a\n", "sub/.gitignore": "b\n", ".skyignore": "# data\n/c\n*.bin\nHEAD\n"}
    make(tmp_path, "a", "sub/b", "c", "sub/c", "d", "sub/x.bin", **rules, **{".git/info/exclude": "d\n"})
    git(tmp_path, "add", "sub/x.bin")
    assert files(tmp_path) == {*rules, "a", "sub/b", "sub/c", "d"}
    assert ".git/HEAD" in [entry.path for entry in list_tree(str(tmp_path))]


def test_the_git_folder_is_kept_whole_unless_it_is_named(tmp_path):
    make(tmp_path, ".git/logs/HEAD", "logs/x", **{".gitignore": "logs\n.*\n"})
    assert [entry.path for entry in list_tree(str(tmp_path))] == ["", ".git", ".git/logs", ".git/logs/HEAD"]
    make(tmp_path, **{".skyignore": ".*\n"})
    assert [entry.path for entry in list_tree(str(tmp_path))] == ["", "logs", "logs/x"]


@pytest.mark.parametrize("line", [".git/", ".git", "/.git", "**/.git/"])
def test_a_gitignore_that_names_the_git_folder_leaves_it_out(tmp_path, line):
    make(tmp_path, ".git/HEAD", "a", **{".gitignore": line})
    assert [entry.path for entry in list_tree(str(tmp_path))] == ["", ".gitignore", "a"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", [".gitignore", ".skyignore"])
def test_ignore_files_saved_on_windows(tmp_path, name, encoding):
    make(tmp_path, "a", "é", "kept", **{name: "a\r\né\r\n".encode(encoding)})
    assert files(tmp_path) == {name, "kept"}


@pytest.mark.parametrize(
    "content",
    [
        "# é\ra\ré\r".encode(),
        "  a\t\n\xa0é\u200b\xa0".encode(),
        "a\ne\u0301\n".encode(),
        b"# \xe9\na\n" + "é".encode(),
    ],
    ids=["cr", "blanks", "accent in two", "latin-1 comment"],
)
def test_a_skyignore_however_it_was_saved(tmp_path, content):
    make(tmp_path, "a", "é", "sub/e\u0301", "b", "b ", **{".skyignore": content + b"\nb\\  "})
    assert files(tmp_path) == {".skyignore", "b"}


def test_a_skyignore_pattern_in_a_code_page_is_refused(tmp_path):
    make(tmp_path, "é", **{".skyignore": "a\né\n".encode("latin-1")})
    with pytest.raises(BadInput, match="skyignore:2: This pattern is not valid UTF-8"):
        files(tmp_path)


@needs_git
def test_accents_are_composed_where_git_does_that(tmp_path):
    git(tmp_path, "init")
    make(tmp_path, "é.kept", **{".gitignore": "é*\n"})
    git(tmp_path, "add", "-f", "é.kept")
    make(tmp_path, "e\u0301.log")
    (tmp_path / "é.kept").rename(tmp_path / "e\u0301.kept")
    git(tmp_path, "config", "core.precomposeUnicode", "false")
    assert files(tmp_path) == {".gitignore", "e\u0301.kept", "e\u0301.log"}
    git(tmp_path, "config", "core.precomposeUnicode", "true")
    assert files(tmp_path) == {".gitignore", "e\u0301.kept"}


def test_links_empty_folders_and_pipes(tmp_path):
    make(tmp_path, "real/run.sh", **{"real/.gitignore": "self/\n"})
    root = tmp_path / "real"
    (root / "run.sh").chmod(0o755)
    (root / "empty").mkdir()
    (root / "self").symlink_to(".")
    (root / "broken").symlink_to("nowhere")
    os.mkfifo(root / "pipe")
    (tmp_path / "link").symlink_to("real")
    entries = list_tree(str(tmp_path / "link"))
    assert [(entry.path, entry.kind, entry.link) for entry in entries] == [
        ("", "dir", ""),
        (".gitignore", "file", ""),
        ("broken", "link", "nowhere"),
        ("empty", "dir", ""),
        ("run.sh", "file", ""),
        ("self", "link", "."),
    ]
    assert entries[4].mode == 0o755


def test_a_single_file_and_no_rules(tmp_path):
    make(tmp_path, a="abc", **{".gitignore": "a", ".skyignore": "a"})
    assert [(entry.path, entry.size) for entry in list_tree(str(tmp_path / "a"))] == [("", 3)]
    assert "a" in files(tmp_path, ignore=False)


def test_roots_that_cannot_be_sent(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "loop").symlink_to("loop")
    for name, message in [("absent", "does not exist"), ("pipe", "neither"), ("loop", "back to itself")]:
        with pytest.raises(BadInput, match=f"{name}.*{message}"):
            list_tree(str(tmp_path / name))


@pytest.fixture
def public_folder():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


def test_an_unreadable_folder_is_named_unless_it_is_ignored(public_folder):
    make(public_folder, "a", "private/x")
    (public_folder / "private").chmod(0)
    # Root reads everything, so the listing runs in a process that can give that up.
    script = (
        "import os, sys; from skytui.files.listing import list_tree\n"
        "if not os.getuid(): os.setuid(65534)\n"
        "print(len(list_tree(sys.argv[1])))"
    )

    def run():
        return subprocess.run([sys.executable, "-c", script, public_folder], capture_output=True, text=True)

    assert "/private: Permission denied. Make it readable, or list it" in run().stderr.partition("BadInput: ")[2]
    make(public_folder, **{".gitignore": "private/\n"})
    assert run().stdout == "3\n"


def test_a_pattern_full_of_stars_does_not_hang(tmp_path):
    deep = "/".join("a" * 60)
    make(tmp_path, "a" * 200, deep, **{".gitignore": f"{'*a' * 40}*b\n{'**/a/' * 30}b\n"})
    assert files(tmp_path) == {".gitignore", "a" * 200, deep}


@needs_git
@pytest.mark.parametrize(
    ("init", "update"),
    [
        ([], ["--index-version=2"]),
        ([], ["--skip-worktree", "kept.log"]),
        ([], ["--index-version=4"]),
        ([], ["--split-index"]),
        (["--object-format=sha256"], ["--index-version=4"]),
    ],
)
def test_tracked_files_are_sent_with_no_git_installed(tmp_path, monkeypatch, init, update):
    git(tmp_path, "init", *init)
    git(tmp_path, "config", "splitIndex.maxPercentChange", "100")
    dropped = [f"old/{number:03}.log" for number in range(200)]
    tracked = ["kept.log", f"build/{'long' * 40}/model", "build/z", "old/last.log", "z.log"]
    make(tmp_path, *tracked, *dropped, "other.log", "build/other", "late.log", **{".gitignore": "*.log\nbuild/\n"})
    git(tmp_path, "add", "-f", *tracked, *dropped)
    git(tmp_path, "update-index", *update)
    git(tmp_path, "rm", "-f", "--cached", *dropped)
    git(tmp_path, "add", "-f", "late.log")
    monkeypatch.setenv("PATH", "")
    assert files(tmp_path) == {".gitignore", "late.log", *tracked}


@needs_git
def test_a_damaged_index_leaves_the_patterns(tmp_path):
    git(tmp_path, "init")
    make(tmp_path, "a", "b", **{".gitignore": "b", ".git/index": b"DIRC\0\0\0\2\xff\xff\xff\xffshort"})
    assert files(tmp_path) == {".gitignore", "a"}


@needs_git
def test_the_users_global_patterns_and_case_setting(tmp_path):
    home = Path(os.environ["HOME"])
    git(tmp_path, "init")
    make(tmp_path, "a.swp", "b.BAK", "c")
    make(home, **{".config/git/ignore": "*.swp\n"})
    assert files(tmp_path) == files_of_git(tmp_path) == {"b.BAK", "c"}
    config = {".gitconfig": "[include]\n\tpath = more\n", "more": '[core]\n\texcludesFile = "~/my rules" # mine\n'}
    make(home, **config, **{"my rules": "*.bak\n"})
    git(tmp_path, "config", "core.ignoreCase", "true")
    assert files(tmp_path) == files_of_git(tmp_path) == {"a.swp", "c"}


@needs_git
def test_a_nested_repository_and_a_linked_work_tree_have_their_own_rules(tmp_path):
    outer = tmp_path / "outer"
    make(outer, "inner/a.txt", "inner/b", "x.txt", "y.txt", **{".gitignore": "*.txt\n"})
    git(outer, "init")
    git(outer / "inner", "init")
    make(outer, **{"inner/.git/info/exclude": "b\n", ".git/info/exclude": "z\n"})
    git(outer, "add", "-f", "x.txt", ".gitignore")
    assert files(outer) == {".gitignore", "inner/a.txt", "x.txt"}
    git(outer, "commit", "-m", "first")
    git(outer, "worktree", "add", "../linked")
    make(tmp_path / "linked", "y.txt", "z")
    assert files(tmp_path / "linked") == {".gitignore", "x.txt"}


@needs_git
def test_a_workdir_that_its_repository_ignores_is_still_sent(tmp_path):
    git(tmp_path, "init")
    make(tmp_path, "project/a", "project/b", **{".gitignore": "*\n", "project/.gitignore": "b\n"})
    assert files(tmp_path / "project") == {".gitignore", "a"}


def test_ignore_files_above_a_folder_outside_any_repository_have_no_say(tmp_path):
    make(tmp_path, "project/a", **{".gitignore": "a\n"})
    assert files(tmp_path / "project") == {"a"}
