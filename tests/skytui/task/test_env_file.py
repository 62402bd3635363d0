import pytest

from tests.support.task_files import load, problems, task

FILE = r"""# A comment
export PLAIN=one two  # trailing
  SPACED = value
HASH=a#b
EMPTY=
COMMENTED= # nothing
EQUALS=a=b==
DOUBLE="a\n\"b\" # c \d"
SINGLE='${PLAIN} \n'
LINES="first
second"
JOINED=${PLAIN}/${CALLERS}/${UNSET:-default}/$PLAIN
CALLERS
LAST=é"""

VALUES = {
    "PLAIN": "one two",
    "SPACED": "value",
    "HASH": "a#b",
    "EMPTY": "",
    "COMMENTED": "",
    "EQUALS": "a=b==",
    "DOUBLE": 'a\n"b" # c \\d',
    "SINGLE": "${PLAIN} \\n",
    "LINES": "first\nsecond",
    "JOINED": "one two/mine/default/$PLAIN",
    "CALLERS": "mine",
    "LAST": "é",
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / ".env"


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_values(path, monkeypatch, encoding, newline):
    monkeypatch.setenv("CALLERS", "mine")
    path.write_text(FILE, encoding=encoding, newline=newline)
    assert task("run: x", env_file=str(path)).envs == task("run: x", secret_file=str(path)).secrets == VALUES


def test_a_flag_wins_over_the_env_file_which_wins_over_the_task(path):
    path.write_text("B=file\nC=file\n")
    assert task("envs: {A: task, B: task, C: task}", env_file=str(path), env=("C=flag",)).envs == {
        "A": "task",
        "B": "file",
        "C": "flag",
    }


def test_doubtful_lines_get_notes(path):
    path.write_text("A=1\nA=${NEVER_SET}\n")
    assert [note.line for note in load("run: x", env_file=str(path)).notes] == [2, 2]


def test_mistakes_name_their_lines_and_quote_nothing(path):
    path.write_text('A="x\ny"\nB: swordfish\nC="sword"fish\n1D=swordfish\nswordfish\nE=\'swordfish\n')
    found = problems("run: x", secret_file=str(path))
    assert [each.line for each in found] == [3, 4, 5, 6, 7]
    assert not any("sword" in str(each) for each in found)
