"""Reads the `resources` block as a list of alternatives."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, get_args

from msgspec import structs

from skytui import port_ranges
from skytui.model.resources import Accelerator, AcceleratorArgs, Autostop, JobRecovery, Resources, WaitFor
from skytui.reader import fields
from skytui.reader.fields import parse_choice, parse_number, parse_whole, parse_word, read_parsed
from skytui.reader.nodes import Items, Node, Place, Scalar, Table, is_null
from skytui.reader.records import expand, read_record, respell
from skytui.reader.report import Report
from skytui.task import infra, quantities
from skytui.task.durations import parse_duration, parse_timer

MAX_ALTERNATIVES = 1000

Patch = dict[str, Any]  # The fields of Resources that one block, or the flags, set.

_PARSERS: dict[str, Callable[[str], object]] = {
    "cloud": infra.parse_cloud,
    "region": infra.parse_part,
    "zone": infra.parse_part,
    "cpus": quantities.parse_cpus,
    "memory": quantities.parse_memory,
    "instance_type": parse_word,
    "use_spot": fields.parse_bool,
    "disk_size": quantities.parse_disk_size,
    "disk_tier": partial(parse_choice, choices=("low", "medium", "high", "ultra", "best")),
    "network_tier": partial(parse_choice, choices=("standard", "best")),
    "local_disk": quantities.parse_local_disk,
    "max_hourly_cost": partial(parse_number, above=True),
    "priority": partial(parse_whole, low=-1000, high=1000),
    "priority_class": parse_word,
}
_BLOCKS = ("infra", "ports", "image_id", "labels", "autostop", "job_recovery", "accelerator_args", "ephemeral_storage")
RESOURCE_KEYS = (*_PARSERS, *_BLOCKS, "accelerators", "gpus")
_CHOICES = ("any_of", "ordered")
_HINTS = {
    **dict.fromkeys(("num_nodes", "run", "setup", "envs", "workdir", "volumes"), "Move it to the top level."),
    **dict.fromkeys(_CHOICES, "Alternatives do not nest; put them in one list."),
    "hooks": "Move it under 'config'.",
    "image": "Did you mean 'image_id'?",
    "ram": "Did you mean 'memory'?",
}


def read_resources(node: Node | None, report: Report) -> tuple[tuple[Resources, ...], bool]:
    """Return the alternatives, and whether their order is a preference."""
    table = fields.read_table(node, "resources", report)
    if table is None:
        return (Resources(),), False
    fields.check_keys(table, (*RESOURCE_KEYS, *_CHOICES), "resources", report, _HINTS)
    outer = merge(Resources(), read_patch(table, report))
    shared, listed = _read_accelerators(table, report)
    _check_choices(table, len(shared), listed, report)
    entries = [entry for key in _CHOICES for entry in _read_entries(table, key, report)]
    alternatives = []
    for entry in entries or [Table(table.place, {})]:
        merged = merge(outer, read_patch(entry, report))
        for accelerator in _read_accelerators(entry, report)[0] or shared or (None,):
            alternatives.append(structs.replace(merged, accelerator=accelerator))
            check(alternatives[-1], entry.place, report)
        if len(alternatives) > MAX_ALTERNATIVES:
            report.error(table.place, f"resources has more than {MAX_ALTERNATIVES} alternatives.", "List fewer.")
            return (outer,), False
    ordered = bool(entries and table.get("ordered")) or (listed and not entries)
    return distinct(alternatives), ordered


def distinct(alternatives: Iterable[Resources]) -> tuple[Resources, ...]:
    kept: list[Resources] = []
    for each in alternatives:
        if each not in kept:
            kept.append(each)
    return tuple(kept)


def merge(base: Resources, patch: Patch) -> Resources:
    """Apply a patch. A new cloud clears the region, and a new region the zone, unless the patch sets them."""
    changes = dict(patch, labels=base.labels | patch.get("labels", {}))
    for index, key in enumerate(infra.LOCATION):
        if patch.get(key) and getattr(base, key) not in (None, patch[key]):
            changes = dict.fromkeys(infra.LOCATION[index + 1 :]) | changes
    return structs.replace(base, **changes)


def check(resources: Resources, place: Place, report: Report) -> None:
    if conflict := infra.find_conflict(resources):
        report.error(place, *conflict)


def read_patch(table: Table, report: Report) -> Patch:
    """Read every field but the accelerators, of which there may be several."""
    patch: Patch = {}
    for key, entry in table.filled().items():
        errors = len(report.errors)
        part = _read_field(key, entry.value, report)
        if len(report.errors) == errors:
            patch |= part
        if key in infra.LOCATION and table.get("infra") is not None:
            report.error(entry.place, f"'{key}' cannot go with 'infra'.", "Write infra as cloud/region/zone.")
        elif key == "cloud" and isinstance(entry.value, Scalar) and entry.value.text.lower() == "k8s":
            report.note(entry.place, "'cloud: k8s' is read as 'infra: k8s'.", "Rename it.")
    return patch


def respell_resources(node: Node | None, report: Report) -> Node | None:
    return respell(node, {"spot_recovery": "job_recovery"}, report) if isinstance(node, Table) else node


def _read_field(key: str, node: Node, report: Report) -> Patch:
    if key in _PARSERS:
        return {key: read_parsed(node, key, _PARSERS[key], report)}
    match key:
        case "infra":
            return dict(read_parsed(node, key, infra.parse_infra, report) or {})
        case "ports":
            parsed = (read_parsed(item, key, quantities.parse_ports, report) for item in fields.read_items(node))
            return {key: port_ranges.joined(each for ranges in parsed for each in ranges or ())}
        case "image_id" if isinstance(node, Table):
            return {key: read_record(node, dict[str, str], key, report) or None}
        case "image_id":
            return {key: read_parsed(node, key, parse_word, report)}
        case "labels":
            return {key: read_record(node, dict[str, str], key, report)}
        case "autostop":
            autostop = _read_autostop(node, report)
            return {key: autostop, "autostop_off": autostop is None}
        case "job_recovery":
            return {key: read_record(expand(node, "strategy"), JobRecovery, key, report)}
        case "accelerator_args":
            return {key: read_record(node, AcceleratorArgs, key, report)}
        case "ephemeral_storage":
            report.note(node.place, "ephemeral_storage has no effect.", "Use disk_size.")
    return {}


def _read_autostop(node: Node, report: Report) -> Autostop | None:
    if not isinstance(node, Table):
        return read_parsed(node, "autostop", parse_timer, report)
    parsers: dict[str, Callable[[str], Any]] = {
        "idle_minutes": partial(parse_duration, unit="m"),
        "down": fields.parse_bool,
        "wait_for": partial(parse_choice, choices=get_args(WaitFor)),
        "hook_timeout": partial(parse_number, above=True),
    }
    fields.check_keys(node, (*parsers, "hook"), "autostop", report)
    values = {key: read_parsed(node.get(key), f"autostop.{key}", parse, report) for key, parse in parsers.items()}
    values["hook"] = fields.read_string(node.get("hook"), "autostop.hook", report)
    return Autostop(**{key: value for key, value in values.items() if value is not None})


def _read_accelerators(table: Table, report: Report) -> tuple[list[Accelerator], bool]:
    """Return the accelerators, and whether they are a list, whose order is a preference."""
    node = table.get("accelerators") or table.get("gpus")
    if table.get("accelerators") and table.get("gpus"):
        report.error(
            table.place_of("gpus"), "'gpus' is another name of 'accelerators', which is here too.", "Keep one."
        )
    written = [each for item in fields.read_items(node) for each in _as_texts(item)]
    parsed = [read_parsed(each, "accelerators", quantities.parse_accelerator, report) for each in written]
    return [each for each in parsed if each], isinstance(node, Items) and bool(parsed)


def _as_texts(node: Node) -> list[Node]:
    """Turn `{H100: 8, L4}` into `H100:8` and `L4`."""
    if not isinstance(node, Table):
        return [node]
    return [
        Scalar(entry.place, name if is_null(entry.value) else f"{name}:{entry.value.text}")
        if isinstance(entry.value, Scalar)
        else entry.value
        for name, entry in node.entries.items()
    ]


def _read_entries(table: Table, key: str, report: Report) -> list[Table]:
    node = table.get(key)
    if node is not None and not isinstance(node, Items):
        report.error(node.place, f"{key} must be a list.", "Start each alternative with '- '.")
        return []
    entries = []
    for item in fields.read_items(node):
        if entry := fields.read_table(respell_resources(item, report), f"Each entry of {key}", report):
            fields.check_keys(entry, RESOURCE_KEYS, key, report, _HINTS)
            entries.append(entry)
    return entries


def _check_choices(table: Table, accelerators: int, listed: bool, report: Report) -> None:
    if table.get("any_of") and table.get("ordered"):
        report.error(table.place_of("ordered"), "'ordered' cannot go with 'any_of'.", "Keep one.")
    elif table.get("ordered") and accelerators > 1:
        message = "'ordered' cannot go with several accelerators beside it."
        report.error(table.place_of("ordered"), message, "Give each entry its own.")
    elif table.get("any_of") and listed and accelerators > 1:
        message = "'any_of' cannot go with a list of accelerators, which is an order of preference."
        report.error(table.place_of("any_of"), message, "Write them as a set: {L4, A100}.")
