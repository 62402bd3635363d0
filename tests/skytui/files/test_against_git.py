"""Generated trees and ignore files, listed by us and by git."""

import re
import shutil
import tempfile
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from skytui.files.listing import list_tree
from tests.support.properties import examples
from tests.support.trees import files, files_of_git, git, make, needs_git

FOLDERS = ["a", "c", "Data", "a.d", "é", "x y"]
NAMES = ["f", "ab", "B", "1", "a.json", "b.txt", ".env", "é.txt", "#c", "!d", "e ", "[a]", "*", "a\\b", "-", "]", "I\r"]
GLOBS = [
    *("*", "**", "***", "?", "??", "a*", "*b", "*.json", "*.*", "*a*", "a**b", "a**", "**b", "?.txt", "??.txt", "d*t?"),
    *("[ab]", "[!a]", "[^a-c]*", "[a-]", "[]]", "[!]]", "[b-a]", "[", "[a", "[[:upper:]]", "[[:digit:]f]", "[[:no:]]"),
    *("[\\]]", "[[]a]", "[--1]", "a[/.]d", "\\*", "\\#c", "\\!d", "e\\ ", "a\\\\b", "\\[a]", "\\", "", "[a-c-f]"),
]


def pattern(dice, paths, fold_case):
    """Most are made from a path that exists, or few would match anything."""
    parts = dice.choice(paths).split("/")
    start = dice.randrange(len(parts))
    parts = parts[start : dice.randint(start + 1, len(parts))]
    for index, part in enumerate(parts):
        noise = "".join(dice.choices("ab1B*?[]!^-\\/ :", k=dice.randint(1, 5)))
        escaped, cut = re.sub(r"[][*\\ #!]", r"\\\g<0>", part), dice.randint(0, len(part))
        wild = part[:cut] + dice.choice(["*", "**", "?"])
        parts[index] = dice.choice([part, escaped, part.swapcase(), wild, "*", "**", noise, *dice.sample(GLOBS, 2)])
    before, after = dice.choice(["", "", "", "/", "!", "!", "!/"]), dice.choice(["", "", "", "/", " ", "\t", "\r"])
    # Some versions of git read `a**/b` as `a*/**/b`, against their own manual.
    glob = re.sub(r"(?<=[^/*])\*{2,}(?=\\?/|[ /]*$)", "*", "/".join(parts))
    # Where git folds case, a capital in brackets or after a backslash matches nothing. We take it as it was meant.
    return before + (glob.lower() if fold_case and re.search(r"[\[\\]", glob) else glob) + after


@needs_git
@examples(20)
@given(st.randoms(use_true_random=True), st.booleans())
def test_we_list_what_git_does(tmp_path, dice, fold_case):
    root = Path(tempfile.mkdtemp(dir=tmp_path))
    folders = ["".join(f"{name}/" for name in dice.choices(FOLDERS, k=dice.randint(1, 3))) for _ in range(8)]
    paths = sorted({folder + name for folder in ["", *folders] for name in dice.sample(NAMES, 6)})
    make(root, *paths)
    git(root, "init", "--template=")
    git(root, "config", "core.ignoreCase", str(fold_case))
    git(root, "add", *dice.sample(paths, 3))
    for _ in range(8):
        places = [".git/info/exclude", *(f"{folder}.gitignore" for folder in ["", *folders[:3]])]
        rules = {
            place: "\n".join(pattern(dice, paths, fold_case) for _ in range(dice.randint(1, 5))) for place in places
        }
        make(root, **rules)
        listed = files_of_git(root)
        assert files(root) == listed, rules
        inner = dice.choice(folders)
        if expected := {path.removeprefix(inner) for path in listed if path.startswith(inner)}:
            assert files(root / inner) == expected, (inner, rules)
    seen = set()
    for entry in list_tree(str(root)):
        assert not entry.path or entry.path.rpartition("/")[0] in seen
        seen.add(entry.path)
    shutil.rmtree(root)
