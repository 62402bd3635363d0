"""YAML as people mistype it, read as tasks."""

import pytest
import yaml

from tests.support.task_files import load, problems, refusal, task


@pytest.fixture(autouse=True, params=["libyaml", "python"])
def parser(request, monkeypatch):
    if request.param == "python":
        monkeypatch.delattr(yaml, "CSafeLoader", raising=False)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("name: a\nresources\n  cpus: 2\n", "2:1: This line has no colon"),
        ("name a\n# why\nrun: x\n", "1:1: This line has no colon"),
        ("resources:\n  cpus: 2\n  memory 8\nrun: x\n", "3:3: This line has no colon"),
        ("resources:\n  cpus:2\n  memory: 8\n", "2:3: This line has no colon"),
        ("run echo\n", "1:1: A task must be a map"),
        ("name: a\nrun: echo loss: 1\n", "2:15: YAML reads this ': ' as the end of a key"),
        ("resources:\n\tcpus: 2\n", "2:1: This line is indented with a tab"),
        ("name: a\nrun: 'echo\nsetup: b\n", "2:6: This quote is never closed"),
        ('run: "grep \\d"\n', "A backslash in double quotes"),
        ("resources:\n  ports: [1, 2\nrun: x\n", "2:10: The [ ] or { } that starts here is incomplete"),
        ("resources:\n    cpus: 2\n  memory: 8\n", "3:3: YAML does not expect this here"),
        ("```yaml\nrun: x\n```\n", "1:1: This line is a Markdown code fence"),
        ("name: a\nrun: echo \x1b[1m", "2:11: YAML does not allow the character U+001B"),
        ("# nothing\n---\n", "holds no task"),
        ("run: `date`\n", "1:6: A value cannot start like this"),
        ("run: ! grep x\n", "1:6: A value that starts with '!' is a YAML tag"),
        ("run: !!python/object/apply:os.getpid x\n", "is a YAML tag"),
        ("envs: &base {}\nsecrets: *bsae\n", "Did you mean '*base'?"),
        ("envs: &self {A: *self}\n", "no such anchor is complete"),
        ("envs: {<<: 1}\n", "merges only maps"),
        ("envs: {{ variables }}\n", "A key must be text"),
        ('run: "a\\0b"\n', "NUL"),
    ],
)
def test_syntax_errors_name_the_place_and_the_cause(text, expected):
    message = refusal(text)
    assert message.startswith("task.yaml:")
    assert expected in message


def test_the_same_key_twice_names_both_lines():
    first, second = problems("run: a\nenvs:\n  A: 1\n  'A': 2\nrun: b\n")
    assert "'A' appears twice, on line 3 and on line 4" in first.message
    assert "'run' appears twice, on line 1 and on line 5" in second.message


def test_anchors_and_merge_keys():
    merged = task("""
        x-small: &small {cpus: 2, memory: 8}
        x-spot: &spot {cpus: 99, use_spot: true}
        resources:
          memory: 16
          <<: [*small, *spot]
        setup: &script make
        run: *script
    """)
    assert merged == task("resources: {cpus: 2, memory: 16, use_spot: true}\nsetup: make\nrun: make")


@pytest.mark.parametrize("frame", ["%YAML 1.1\n---\n{}...\n", "---\n---\n{}---\n# end\n---\n"])
def test_document_markers_change_nothing(frame):
    assert task(frame.format("run: x\n")).run == "x"


def test_an_empty_value_in_braces():
    assert [missing.name for missing in load("envs: {A:, B:}").missing] == ["A", "B"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("run: " + "[" * 100_000, "nests more than 64 levels"),
        ("a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(99)), "nests more than 64 levels"),
        ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(50)), "aliases expanded"),
        (f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 400}]", "aliases expanded"),
        (f"envs: {{A: {'x' * 100_000}}}\nworkdir: {'$A' * 400}", "larger than 32 MB"),
        (f"resources:\n  ports: {'1,' * 5000}1", "may have 10,000 characters"),
    ],
    ids=["brackets", "chain of aliases", "doubling aliases", "long aliases", "substitution", "ports"],
)
def test_limits(text, expected):
    assert expected in refusal(text)


def test_a_flood_of_mistakes_is_cut_short():
    found = problems("".join(f"key{number}: 1\n" for number in range(5000)))
    assert len(found) == 101
    assert "Stopped after 100" in found[-1].message


def test_a_run_block_of_100_000_lines():
    script = "".join(f"echo {number}\n" for number in range(100_000))
    assert task("run: |\n  " + script.replace("\n", "\n  ")).run == script
