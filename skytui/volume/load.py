"""Reads a volume from a file and from flags, which win. All of its mistakes are reported at once."""

import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec

from skytui.model.errors import Problem
from skytui.model.volume import VOLUME_TYPES, FolderConfig, VolumeSpec, VolumeType
from skytui.reader import fields
from skytui.reader.fields import InvalidValue
from skytui.reader.nodes import Entry, Place, Scalar, Table
from skytui.reader.paths import as_on_disk
from skytui.reader.records import read_record
from skytui.reader.report import Report
from skytui.reader.text import read_text
from skytui.task.infra import parse_infra
from skytui.task.quantities import parse_size

_KEYS = ("name", "type", "infra", "size", "use_existing", "labels", "config")
_HINTS = {
    **dict.fromkeys(("cloud", "region", "zone"), "Write infra as cloud/region/zone."),
    **dict.fromkeys(("namespace", "storage_class_name", "access_mode", "host_path"), "Move it under 'config'."),
    "resource_name": "Give that as 'name', with 'use_existing: true'.",
}
_NAME = re.compile(r"[A-Za-z0-9]([A-Za-z0-9._-]{0,251}[A-Za-z0-9])?")


class LoadedVolume(NamedTuple):
    spec: VolumeSpec
    notes: tuple[Problem, ...]


def load_volume(path: str | None, flags: Mapping[str, str | None]) -> LoadedVolume:
    """Load a volume. `flags` maps each key of the file to its flag's text, or to None if that was not given."""
    report = Report()
    table = _read_file(path, report) if path else Table(Place(""), {})
    places = {key: Place(f"--{key.replace('_', '-')}") for key in flags}
    given = {key: Entry(places[key], Scalar(places[key], text)) for key, text in flags.items() if text is not None}
    return read_volume(Table(table.place, table.entries | given), report)


def _read_file(path: str, report: Report) -> Table:
    from skytui.reader.yaml_tree import parse_documents

    documents = parse_documents(read_text(os.path.expanduser(path), report, path), path, report)
    if not documents:
        raise report.fatal(Place(path, 1, 1), "The file holds no volume.", "One needs a 'name' and a 'type'.")
    if documents[1:]:
        report.error(documents[1].place, "A second volume starts here.", "Give each a file of its own.")
    table = fields.read_table(documents[0], "A volume", report)
    if table is None:
        raise report.failure()
    if table.entries.keys() & {"run", "setup", "resources"}:
        raise report.fatal(table.place, "This is a task, not a volume.", "Run it with 'skytui launch'.")
    return table


def read_volume(table: Table, report: Report) -> LoadedVolume:
    fields.check_keys(table, _KEYS, "", report, _HINTS)
    for key, fix in (
        ("name", "Give it one, for tasks to mount it by."),
        ("type", f"Use one of: {', '.join(VOLUME_TYPES)}."),
    ):
        if table.get(key) is None:
            report.error(table.place_of(key), f"The volume has no '{key}'.", fix)
    name = fields.read_parsed(table.get("name"), "name", _parse_name, report)
    type_name = fields.read_parsed(table.get("type"), "type", _parse_type, report)
    place = fields.read_parsed(table.get("infra"), "infra", parse_infra, report)
    size = fields.read_parsed(table.get("size"), "size", parse_size, report)
    existing = bool(fields.read_parsed(table.get("use_existing"), "use_existing", fields.parse_bool, report))
    labels = read_record(table.get("labels"), dict[str, str], "labels", report) or {}
    if type_name is None:
        raise report.failure()
    kind = VOLUME_TYPES[type_name]
    if place or table.get("infra") is None:
        _check_place(table, place or {}, type_name, report)
    if labels and not kind.has_labels:
        report.note(table.place_of("labels"), f"'labels' have no effect on a {type_name}.")
    spec = VolumeSpec(
        name=name or "",
        type=type_name,
        cloud=kind.cloud,
        region=(place or {}).get("region"),
        zone=(place or {}).get("zone"),
        size_gb=_checked_size(table, size, existing, type_name, report),
        use_existing=existing,
        labels=labels if kind.has_labels else {},
        config=_read_config(table, kind, existing, report),
    )
    return LoadedVolume(spec, report.finish())


def _parse_name(text: str) -> str:
    if not _NAME.fullmatch(text):
        fix = "Use up to 253 letters, digits and - _ . that start and end with a letter or digit."
        raise InvalidValue("cannot be a volume's name", fix=fix)
    return text


def _parse_type(text: str) -> str:
    if text.lower() == "k8s-hostpath":
        fix = "Use k8s-pvc, or add a hostPath volume to the pods with 'kubernetes.pod_config'."
        raise InvalidValue("is not supported, since its files would stay on whichever node a pod ran on", fix=fix)
    return fields.parse_choice(text, VOLUME_TYPES)


def _check_place(table: Table, place: Mapping[str, str | None], type_name: str, report: Report) -> None:
    kind, where = VOLUME_TYPES[type_name], table.place_of("infra")
    fix = f"Give an infra such as {kind.example_infra}."
    if place.get("cloud") not in (None, kind.cloud):
        report.error(where, f"A volume of type {type_name} cannot be on {place['cloud']}.", fix)
    elif kind.needs != "cloud" and not place.get(kind.needs):
        report.error(where, f"A volume of type {type_name} needs a {kind.needs}.", fix)
    elif place.get("zone") and kind.example_infra.count("/") < 2:
        report.error(where, f"A volume of type {type_name} has no zone.", fix)
    elif place.get("region") and kind.cloud == "local":
        report.error(where, "'local' has no regions.", "Write only 'local'.")


def _checked_size(table: Table, size: float | None, existing: bool, type_name: str, report: Report) -> float | None:
    sizes, where = VOLUME_TYPES[type_name].sizes, table.place_of("size")
    if existing or sizes is None:
        if size:
            why = "an existing volume keeps its own" if sizes else f"a {type_name} grows as it fills"
            report.note(where, f"'size' has no effect: {why}.")
        return None
    if table.get("size") is None:
        report.error(where, "A new volume needs a 'size'.", "Give one such as 100Gi, or set 'use_existing'.")
    elif size and not sizes[0] <= size <= sizes[1]:
        limit = f"at least {sizes[0]:.4g}" if size < sizes[0] else f"at most {sizes[1]:.0f}"
        report.error(where, f"A volume of type {type_name} has {limit} GB.")
    return size


def _read_config(table: Table, kind: VolumeType, existing: bool, report: Report) -> dict[str, Any]:
    block, where = fields.read_table(table.get("config"), "config", report), table.place_of("config")
    if block and block.entries and not kind.config.__struct_fields__:
        report.error(where, "This type of volume has no 'config'.", "Remove it.")
        return {}
    config = read_record(block, kind.config, "config", report) or kind.config()
    if isinstance(config, FolderConfig):
        if bool(config.host_path) != existing:
            fix = "Give both for a folder of your own, or neither for one that skytui makes."
            where = table.place_of("use_existing" if existing else "config")
            report.error(where, "'use_existing' and 'config.host_path' go together.", fix)
        folder = config.host_path and as_on_disk(os.path.abspath(os.path.expanduser(config.host_path)))
        config = FolderConfig(host_path=folder)
    return {key: value for key, value in msgspec.structs.asdict(config).items() if value is not None}


KEYS = ("name", "type", "infra", "size", "use_existing", "labels")


def config_keys(type_name: str) -> tuple[str, ...]:
    kind = VOLUME_TYPES.get(type_name.lower())
    return kind.config.__struct_fields__ if kind else ()


def read_answers(answers: Mapping[str, str]) -> LoadedVolume:
    """Read a volume from answers, keyed like its file or its type's `config`. Labels are KEY=VALUE words.

    Each mistake has the key of its field as its source.
    """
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
