"""Other people's task files, against what SkyPilot's own parser makes of them. They are never run."""

import json

import msgspec
import pytest
import yaml

from skytui.model.errors import InvalidFile
from skytui.model.task import Task
from skytui.task.dump import to_yaml
from skytui.task.load import load_tasks, load_text
from skytui.task.overrides import Overrides
from skytui.task.summary import summarise


@pytest.fixture(scope="module")
def cases(shared_data):
    folder = shared_data / "tasks"
    rows = [json.loads(line) for line in (folder / "expected.jsonl").read_text().splitlines()]
    return [row | {"path": folder / row["file"]} for row in rows]


def load_filled(path):
    documents = [document for document in yaml.safe_load_all(path.read_text()) if document]
    empty = [name for each in documents for name, value in (each.get("envs") or {}).items() if value is None]
    return load_tasks(path, Overrides(env=tuple(f"{name}=X" for name in empty)))


def comparable(summary):
    alternatives = [dict(each) for each in summary["resources"]]
    for each in alternatives:
        each["accelerators"] = {name.lower(): count for name, count in (each["accelerators"] or {}).items()}
        for key in ("cpus", "memory"):
            each[key] = each[key] and (float(each[key].rstrip("+x")), each[key].lstrip("0123456789."))
    return summary | {"resources": alternatives if summary["ordered"] else sorted(alternatives, key=repr)}


def test_summaries_agree_with_skypilot(cases):
    accepted = [case for case in cases if case["ok"]]
    assert len(accepted) == 108
    for case in accepted:
        ours = [comparable(json.loads(json.dumps(summarise(task)))) for task in load_filled(case["path"]).tasks]
        assert ours == [comparable(task) for task in case["tasks"]], case["file"]


def test_old_spellings_are_accepted_with_a_note(cases):
    old = [case for case in cases if not case["ok"] and "Storage" not in case["error"]]
    assert len(old) == 5
    for case in old:
        spelling = "spot_recovery" if "spot_recovery" in case["error"] else "experimental"
        assert any(spelling in note.message and note.line for note in load_filled(case["path"]).notes)


def test_a_bucket_without_a_name_is_refused(cases):
    (case,) = [case for case in cases if not case["ok"] and "Storage" in case["error"]]
    with pytest.raises(InvalidFile, match="needs a name"):
        load_filled(case["path"])


def test_every_task_survives_yaml_and_json(cases):
    tasks = [task for case in cases if "Storage" not in str(case["error"]) for task in load_filled(case["path"]).tasks]
    assert len(tasks) > 113
    for task in tasks:
        assert load_text(to_yaml(task), "dump").tasks == (task,)
        assert msgspec.json.decode(msgspec.json.encode(task), type=Task) == task
