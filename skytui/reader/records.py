"""Reads a node as the type that a record declares, so that the record is also the schema."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any, TypeVar, cast

from msgspec import inspect

from skytui.reader import fields
from skytui.reader.nodes import Entry, Items, Node, Scalar, Table, is_null, to_data
from skytui.reader.report import Report

T = TypeVar("T")
_describe: Callable[[Any], inspect.Type] = cache(inspect.type_info)


def read_record(node: Node | None, record: type[T], name: str, report: Report) -> T | None:
    """Return the record, or None if the node is absent or invalid. Only its type can allow a negative number."""
    return cast(T | None, None if node is None else read_value(node, _describe(record), name, report))


def expand(node: Node | None, key: str) -> Node | None:
    """Turn a block's short form, a single value, into the map that holds it under `key`."""
    return Table(node.place, {key: Entry(node.place, node)}) if isinstance(node, Scalar) and not is_null(node) else node


def respell(table: Table, spellings: Mapping[str, str], report: Report) -> Table:
    """Give old keys their present names, with a note."""
    entries = dict(table.entries)
    for old, new in spellings.items():
        if old in entries:
            entry = entries.pop(old)
            if table.get(new) is not None and not is_null(entry.value):
                report.error(entry.place, f"'{old}' is another spelling of '{new}', which is here too.", "Keep one.")
            elif table.get(new) is None:
                report.note(entry.place, f"'{old}' is read as '{new}'.", "Rename it.")
                entries[new] = entry
    return Table(table.place, entries)


def read_value(node: Node, kind: inspect.Type, name: str, report: Report) -> Any:
    if is_null(node):
        return None
    match kind:
        case inspect.UnionType():
            return read_value(node, _best_member(node, kind), name, report)
        case inspect.StructType():
            return _read_struct(node, kind, name, report)
        case inspect.DictType():
            return _read_map(node, kind.value_type, name, report)
        case inspect.VarTupleType():
            items = [read_value(item, kind.item_type, name, report) for item in fields.read_items(node)]
            return tuple(item for item in items if item is not None)
        case inspect.AnyType():
            return to_data(node)
        case inspect.StrType():
            return fields.read_string(node, name, report)
    return fields.read_parsed(node, name, partial(_parse_scalar, kind), report)


def _best_member(node: Node, union: inspect.UnionType) -> inspect.Type:
    members = [member for member in union.types if not isinstance(member, inspect.NoneType)]
    for member in members:
        is_map = isinstance(member, inspect.StructType | inspect.DictType)
        if isinstance(node, Table if is_map else Items if isinstance(member, inspect.VarTupleType) else Scalar):
            return member
    return members[0]


def _parse_scalar(kind: inspect.Type, text: str) -> object:
    if isinstance(kind, inspect.BoolType):
        return fields.parse_bool(text)
    if isinstance(kind, inspect.LiteralType):
        return fields.parse_choice(text, [str(value) for value in kind.values])
    if isinstance(kind, inspect.IntType):
        return fields.parse_whole(text, kind.ge or 0, kind.le or fields.LARGEST)
    if isinstance(kind, inspect.FloatType):
        return fields.parse_number(text, kind.gt or kind.ge or 0, kind.le or fields.LARGEST, above=kind.gt is not None)
    raise TypeError(f"No reader for {kind}")


def _read_map(node: Node, kind: inspect.Type, name: str, report: Report) -> dict[str, Any] | None:
    table = fields.read_table(node, name, report)
    if table is None:
        return None
    values = {key: read_value(entry.value, kind, f"{name}.{key}", report) for key, entry in table.entries.items()}
    return {key: value for key, value in values.items() if value is not None or isinstance(kind, inspect.AnyType)}


def _read_struct(node: Node, kind: inspect.StructType, name: str, report: Report) -> object:
    table = fields.read_table(node, name, report)
    if table is None:
        return None
    fields.check_keys(table, [field.name for field in kind.fields], name, report)
    values = {}
    for field in kind.fields:
        child = table.get(field.name)
        if child is None:
            if field.required:
                report.error(table.place, f"{name} has no '{field.name}'.", "Add it.")
        elif (value := read_value(child, field.type, f"{name}.{field.name}".lstrip("."), report)) is not None:
            values[field.name] = value
    return kind.cls(**values) if all(field.name in values for field in kind.fields if field.required) else None
