"""What holds for every task file."""

import json
import re

import msgspec
import yaml
from hypothesis import example, given
from hypothesis import strategies as st

from skytui.model.errors import InvalidFile
from skytui.model.resources import Accelerator, Amount, Autostop, Resources
from skytui.model.task import Task
from skytui.task.dump import to_yaml
from skytui.task.load import load_entrypoint, load_tasks, load_text
from skytui.task.overrides import Overrides
from skytui.task.secrets import redact
from skytui.task.summary import summarise
from tests.support.properties import examples
from tests.support.task_files import EVERYTHING

PIECES = [
    *" \n\n\t\r#:-?,[]{}&*!|>'\"%@`\\$~=+./_0189aAxé😀\x1b\x7f\x85\xa0\u2028\ufeff",
    *(": ", "- ", " #", "---", "...", "<<", "null", "true", "No", "3.10", "010", "1e3", "1:30", "2024-01-01", "4GB"),
]
VALUES = [
    *("", "~", "[]", "{}", "[[]]", "[{}]", "[~]", "{a: b}", "{a: [b]}", "{'': }", "''", "' '", "-1", "0", "1.5", "x"),
    *(
        "1e999",
        "1e-320",
        ".nan",
        "9" * 5000,
        "true",
        "none",
        "'*'",
        "$PROJECT",
        "$API_TOKEN",
        '"\\0"',
        '"\\ud800"',
        "²",
    ),
    *('"\\U99999999"', "[a, a]", "{L4, T4}", "s3://a", "a/b", "&a x", "*a", "!!binary x", "80GB:2", '"a\\nb"', "4x"),
]
CHOICES = """\
name: group
execution: parallel
primary_tasks: [a]
termination_delay: {default: 30s}
---
name: a
pool: {min_workers: 1, max_workers: 2}
resources:
  cloud: aws
  accelerators: {L4: 1, "nvidia:24GB+": 2}
  autostop: 10m
  any_of:
    - {region: us-east-1, memory: 512MB, labels: {a: b}}
    - {infra: k8s/a/b, autostop: false, ports: "1-2,9"}
---
name: b
secrets: ["secrets:A"]
experimental: {config_overrides: {allowed_clouds: [aws], app: {keys: {quit: q}}}}
resources:
  ordered: [{cpus: 0.5, spot_recovery: none}, {gpus: [T4, L4]}]
"""
TEXT = st.lists(st.sampled_from(PIECES), max_size=6).map("".join)
DATA = st.recursive(
    TEXT | st.sampled_from([None, True, False, 0, -7, 0.5, 1e-7, 1e22]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=5,
)
# Each value and each block of the two files, as the text before it and the text after.
GAPS = [
    (original[: found.start()], "\n" * found[0].endswith("\n") + original[found.end() :])
    for original in (EVERYTHING, CHOICES)
    for pattern in (r"(?<=: )[^\n,{}\[\]]+", r"(?m)(?<=:)\n(?: .*\n)+|(?<=: )[\[{].*$")
    for found in re.finditer(pattern, original)
]


def check_usable(task):
    (again,) = load_text(to_yaml(task), "dump").tasks
    assert again == task, to_yaml(task)
    for each in (task, redact(task)):
        assert msgspec.json.decode(msgspec.json.encode(each), type=Task) == each
    assert msgspec.json.encode(summarise(task))


def check_loads_or_explains(load, *arguments):
    try:
        tasks = load(*arguments).tasks
    except InvalidFile as error:
        assert error.problems
        assert all(each.source and each.message for each in error.problems)
        return
    for task in tasks:
        check_usable(task)


@examples(150)
@given(TEXT | st.text(st.characters(codec="utf-8", exclude_characters="\0")), TEXT, DATA)
def test_any_text_survives_being_written(run, value, spec):
    envs = {"A": run, "null": value, "ON": value, "EMPTY": None}
    task = Task(run=run, setup=f"{value}\n", envs=envs, config={"kubernetes": {"pod_config": {"spec": spec}}})
    check_usable(task)
    assert yaml.safe_load(to_yaml(task))["envs"] == envs


@examples(300)
@given(st.sampled_from(range(len(GAPS))), st.sampled_from(VALUES) | TEXT)
def test_a_wrong_value_anywhere_never_gives_a_traceback(gap, value):
    check_loads_or_explains(load_text, f" {value}".join(GAPS[gap]), "task.yaml")


def test_the_files_that_these_damage_are_sound():
    assert all(load_text(original, "task.yaml").tasks for original in (EVERYTHING, CHOICES))


@examples(200)
@given(
    st.sampled_from([EVERYTHING, CHOICES, 'A=1\nB="x\ny"\nC=${A}\n', ""]),
    st.sampled_from(["utf-8", "utf-8", "utf-16"]),
    st.lists(st.tuples(st.integers(0, 4000), st.integers(0, 3), TEXT.map(str.encode) | st.binary()), max_size=3),
)
def test_damaged_bytes_never_give_a_traceback(tmp_path, original, encoding, changes):
    content, path = bytearray(original.encode(encoding)), tmp_path / "file"
    for at, length, damage in changes:
        at %= len(content) + 1
        content[at : at + length] = damage
    path.write_bytes(content)
    check_loads_or_explains(load_tasks, path)
    check_loads_or_explains(load_entrypoint, ["true"], Overrides(env_file=str(path)))


@examples(300)
@given(
    st.sampled_from([name for name in Overrides.__struct_fields__ if name != "use_spot"]),
    TEXT | st.sampled_from([*VALUES, "\udcff", "\0"]),
    TEXT | st.sampled_from(["true", "\udcff.yaml"]),
)
@example("workdir", "\udcff", "true")
def test_garbage_flags_never_give_a_traceback(tmp_path, monkeypatch, name, value, word):
    monkeypatch.chdir(tmp_path)
    flags = Overrides(**{name: (value,) if name in ("env", "secret", "ports") else value})
    check_loads_or_explains(load_entrypoint, [word], flags)


@st.composite
def spelt_resources(draw):
    """A `resources` block in one of its spellings, and what it means."""
    count, size, minutes, port = (draw(st.integers(1, 4000)) for _ in range(4))
    spot = draw(st.booleans())
    spellings = [
        [{"infra": "aws/eu-west-1"}, {"infra": " AWS / eu-west-1/*"}, {"cloud": "Aws", "region": "eu-west-1"}],
        [{key: value} for key in ("accelerators", "gpus") for value in (f"L4:{count}", f"L4: {count}", {"L4": count})],
        [{"memory": value} for value in (f"{size}+", f"{size}GB+", f"{size * 1024} mb +", f"{size / 1024}TiB+")],
        [{"disk_size": value} for value in (size, f"{size:_}", f"0{size}", f"{size}.0", f"{size}Gi")],
        [{"autostop": each} for each in (minutes, f"{minutes // 60}H {minutes % 60}min", {"idle_minutes": minutes})],
        [{"ports": value} for value in (f"{port}-{port + 1}", [port + 1, port], f"{port}, {port + 1}")],
        [{"use_spot": value} for value in ((True, "YES", "on") if spot else (False, "No", "OFF"))],
    ]
    block = {
        key: value for each in draw(st.permutations(spellings)) for key, value in draw(st.sampled_from(each)).items()
    }
    return block, Resources(
        cloud="aws",
        region="eu-west-1",
        accelerator=Accelerator(name="L4", count=count),
        memory=Amount(value=size, at_least=True),
        disk_size=size,
        autostop=Autostop(idle_minutes=minutes),
        ports=(f"{port}-{port + 1}",),
        use_spot=spot,
    )


@examples(100)
@given(
    spelt_resources(),
    TEXT.filter(lambda text: not re.search("[\x85\u2028\ufeff\x7f]", text)),  # Writers leave these unescaped.
    st.sampled_from(["json", None, "'", '"', "|", ">"]),
    st.fixed_dictionaries(
        {"default_flow_style": st.booleans(), "indent": st.integers(2, 6), "width": st.integers(20, 99)}
    ),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
)
def test_equivalent_spellings_give_the_same_task(tmp_path, resources, script, style, layout, newline, encoding):
    document, path = {"run": script, "resources": resources[0]}, tmp_path / "task.yaml"
    if style == "json":
        text = json.dumps(document, indent=layout["indent"], ensure_ascii=False)
    else:
        text = yaml.safe_dump(document, default_style=style, allow_unicode=True, sort_keys=False, **layout)
    path.write_text(text, encoding=encoding, newline=newline)
    assert load_tasks(path).tasks == (Task(run=script, resources=(resources[1],)),)
