"""Reads a volume from a form. Each mistake has the key of its field as its source."""

import re
from collections.abc import Mapping

from skytui.model.volume import VOLUME_TYPES
from skytui.reader.nodes import Entry, Place, Scalar, Table
from skytui.reader.report import Report
from skytui.volume.load import LoadedVolume, read_volume

KEYS = ("name", "type", "infra", "size", "use_existing", "labels")


def config_keys(type_name: str) -> tuple[str, ...]:
    kind = VOLUME_TYPES.get(type_name.lower())
    return kind.config.__struct_fields__ if kind else ()


def read_answers(answers: Mapping[str, str]) -> LoadedVolume:
    """Read a volume from answers, keyed like its file or its type's `config`. Labels are KEY=VALUE words."""
    report = Report()
    entries = _entries({key: answers.get(key, "") for key in KEYS})
    pairs = [word.partition("=") for word in re.findall(r"[^\s,]+", answers.get("labels", ""))]
    place = Place("labels")
    if not all(key and equals for key, equals, _ in pairs):
        report.error(place, "A label is KEY=VALUE.")
    entries["labels"] = Entry(place, Table(place, {key: Entry(place, Scalar(place, text)) for key, _, text in pairs}))
    config = _entries({key: answers.get(key, "") for key in config_keys(answers.get("type", ""))})
    place = Place(next(iter(config), "type"))
    entries["config"] = Entry(place, Table(place, config))
    return read_volume(Table(Place(""), entries), report)


def _entries(texts: Mapping[str, str]) -> dict[str, Entry]:
    return {key: Entry(Place(key), Scalar(Place(key), text, bare=not text)) for key, text in texts.items()}
