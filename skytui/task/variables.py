"""Reads `envs` and `secrets` from a task file, from flags and from files of NAME=value lines."""

import os
import re
from collections.abc import Iterable

from msgspec import Struct

from skytui.model.errors import Problem
from skytui.model.task import ManagedSecret
from skytui.reader import fields
from skytui.reader.fields import read_string
from skytui.reader.nodes import Items, Node, Place, Scalar, Table, to_data
from skytui.reader.pasted import point_out_pasted
from skytui.reader.report import Report
from skytui.reader.text import MAX_FILE_BYTES, MAX_VALUES, read_text, too_large, within_limits

Values = dict[str, str | None]

_MANAGED_PREFIX = "secrets:"
_DOCKER = tuple(f"SKYPILOT_DOCKER_{part}" for part in ("USERNAME", "PASSWORD", "SERVER"))
# Linux starts no program with a variable over 128 KiB, and macOS none with over 1 MiB of them.
MAX_VARIABLE_BYTES = 128_000
MAX_TOTAL_BYTES = 900_000
_OVERHEAD = 24  # For each variable: its pointer, its separators and the agent's prefix.
_NAME_RULE = "A name has only letters, digits and '_', and does not start with a digit."


class Missing(Problem, frozen=True, kw_only=True):
    """A variable that is declared but has no value."""

    name: str
    secret: bool


class Variables(Struct, frozen=True):
    envs: Values = {}
    secrets: Values = {}
    places: dict[str, Place] = {}

    def overridden_by(self, later: "Variables") -> "Variables":
        """Merge in later variables. A name that either side calls a secret is one, and None erases no value."""
        values = _overlay(self.envs, self.secrets, later.envs, later.secrets)
        secrets = {name: values[name] for name in self.secrets | later.secrets}
        # A file may list a name in both blocks. It stays in `envs` only with a value that was not given as a secret.
        in_both = (self.envs.keys() & self.secrets.keys()) - later.secrets.keys()
        envs = {
            name: value
            for name, value in _overlay(self.envs, later.envs).items()
            if name not in secrets or (name in in_both and value is not None)
        }
        return Variables(envs, secrets, later.places | self.places)

    def missing(self) -> list[Missing]:
        empty = [name for name, value in (self.envs | self.secrets).items() if value is None]
        return [_missing(name, name in self.secrets, self.places[name]) for name in empty]


def _overlay(*layers: Values) -> Values:
    values: Values = {}
    for layer in layers:
        values |= {name: values.get(name) if value is None else value for name, value in layer.items()}
    return values


def _missing(name: str, secret: bool, place: Place) -> Missing:
    flag = "--secret" if secret else "--env"
    return Missing(
        name=name,
        secret=secret,
        message=f"The {'secret' if secret else 'variable'} {name} has no value.",
        suggestion=f"Pass {flag} {name}=VALUE, or {flag} {name} to take it from your environment.",
        source=place.source,
        line=place.line,
        column=place.column,
    )


def is_name(text: str) -> bool:
    return text.isascii() and text.isidentifier()


def read_variables(task: Table, report: Report) -> Variables:
    places: dict[str, Place] = {}
    envs = _read_block(task.get("envs"), "envs", places, report)
    node = task.get("secrets")
    if isinstance(node, Table):
        node = node.without(*(key for key in node.entries if key.startswith(_MANAGED_PREFIX)))
    secrets = {} if isinstance(node, Items) else _read_block(node, "secrets", places, report)
    for name in envs.keys() & secrets.keys():
        report.note(places[name], f"{name} is in both envs and secrets, and is treated as a secret.")
    return Variables(envs, secrets, places)


def _read_block(node: Node | None, block: str, places: dict[str, Place], report: Report) -> Values:
    table = fields.read_table(node, block, report)
    values: Values = {}
    for name, entry in table.entries.items() if table else ():
        if is_name(name):
            values[name], places[name] = _read_value(entry.value, f"{block}.{name}", report), entry.place
        else:
            fix = "Write 'NAME: value', with a colon and a space." if re.search("[=:]", name) else _NAME_RULE
            report.error(entry.place, f"{report.quote_key(re.sub(r' .+', ' …', name))} cannot name a variable.", fix)
    return values


def _read_value(node: Node, name: str, report: Report) -> str | None:
    # Scripts written for SkyPilot expect Python's spelling of truth values, lists and maps.
    if not isinstance(node, Scalar):
        report.note(node.place, f"{name} is a list or map, and is passed on in Python's notation.", "Quote it.")
        return str(to_data(node))
    if node.bare and node.text in ("true", "false", "TRUE", "FALSE"):
        return node.text.capitalize()
    return fields.read_string(node, name, report)


def read_assignments(arguments: Iterable[str], flag: str, report: Report) -> Values:
    """Read `NAME=value` byte for byte, or `NAME` as the caller's own value."""
    place = Place(flag)
    values: Values = {}
    for number, argument in enumerate(arguments, 1):
        name, equals, value = argument.partition("=")
        # What does not look like a name may be a secret that was given without one.
        shown = repr(name) if re.fullmatch(r"[A-Z][A-Z_-]{0,40}[0-9]{0,2}[A-Z_-]{0,40}", name) else None
        shown = shown or (
            report.quote_key(name.replace(" ", "=")) if flag == "--env" and equals else f"Argument {number}"
        )
        if not is_name(name):
            report.error(place, f"{shown} does not name a variable.", f"Write {flag} NAME=VALUE. {_NAME_RULE}")
        elif not equals and name not in os.environ:
            report.error(place, f"{shown} is not set in your environment.", f"Export it, or write {flag} NAME=VALUE.")
        else:
            values[name] = fields.read_string(Scalar(place, value if equals else os.environ[name]), shown, report)
    return values


def check_sizes(variables: Variables, report: Report) -> None:
    fix = "Put the data in a file, and send that with `file_mounts` or the workdir."
    values = variables.envs | variables.secrets
    sizes = {name: len(f"{name}{value or ''}".encode(errors="replace")) for name, value in values.items()}
    too_long = [name for name, size in sizes.items() if size > MAX_VARIABLE_BYTES]
    for name in too_long:
        message = f"{name[:80]} takes {sizes[name]:,} bytes, and a variable can have {MAX_VARIABLE_BYTES:,}."
        report.error(variables.places[name], message, fix)
    if not too_long and (total := sum(sizes.values()) + _OVERHEAD * len(sizes)) > MAX_TOTAL_BYTES:
        message = f"The variables and secrets take {total:,} bytes in all, and a job can have {MAX_TOTAL_BYTES:,}."
        report.error(variables.places[max(sizes, key=sizes.__getitem__)], message, fix)


def check_registry_login(variables: Variables, report: Report) -> None:
    given = [name for name in _DOCKER if name in variables.envs or name in variables.secrets]
    if given and len(given) < len(_DOCKER):
        absent = " and ".join(name for name in _DOCKER if name not in given)
        report.error(variables.places[given[0]], f"A registry login also needs {absent}.", "Give all three, or none.")


def read_managed_secrets(task: Table, report: Report) -> tuple[ManagedSecret, ...]:
    found = []
    node = task.get("secrets")
    if isinstance(node, Table):
        found += [
            ManagedSecret(name=key.removeprefix(_MANAGED_PREFIX))
            for key in node.entries
            if key.startswith(_MANAGED_PREFIX)
        ]
    for item in node.items if isinstance(node, Items) else ():
        if isinstance(item, Scalar) and item.text.startswith(_MANAGED_PREFIX):
            found.append(ManagedSecret(name=item.text.removeprefix(_MANAGED_PREFIX)))
        else:
            fix = "To declare a secret, write 'NAME:' without a dash, and pass --secret NAME."
            report.error(item.place, "A list under secrets holds only 'secrets:NAME' references.", fix)
    for item in fields.read_items(task.get("managed_secrets")):
        found += _read_managed(item, report)
    return tuple(found)


def _read_managed(node: Node, report: Report) -> list[ManagedSecret]:
    if not isinstance(node, Table):
        return [ManagedSecret(name=fields.read_string(node, "managed_secrets", report) or "")]
    found = []
    for name, entry in node.entries.items():
        options = fields.read_table(entry.value, "An entry of managed_secrets", report) or Table(entry.place, {})
        fields.check_keys(options, ["mount_path"], "managed_secrets", report)
        path = fields.read_string(options.get("mount_path"), "mount_path", report)
        found.append(ManagedSecret(name=name, mount_path=path))
    return found


# The grammar of --env-file and --secret-file. No message quotes a line of those files.
_ASSIGNMENT = r"[^\S\n]*+(?:export[^\S\n]++)?([A-Za-z_][A-Za-z0-9_]*+)[^\S\n]*+(?:(=)|(?=#|\n))"
_VALUE = (
    r"""[^\S\n]*+(?:"((?:[^"\\]++|\\[\s\S])*+)"|'((?:[^'\\]++|\\[\s\S])*+)')[^\S\n]*+(?:#.*)?\n"""
    r"""|(?![^\S\n]*+["'])(.*)\n"""
)
_REFERENCE = r"\$\{([A-Za-z_][A-Za-z0-9_]*+)(?::-([^}$]*+))?\}"
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", '"': '"', "\\": "\\", "$": "$"}


def read_env_file(path: str, report: Report) -> dict[str, str | None]:
    """Read a file of NAME=value lines. A name with no `=` takes the caller's value."""
    text = within_limits(read_text(os.path.expanduser(path), report, path), path, report, MAX_VALUES) + "\n"
    point_out_pasted(text, path, report)
    assignment, value_pattern = re.compile(_ASSIGNMENT), re.compile(_VALUE)
    values: dict[str, str | None] = {}
    lines: dict[str, int] = {}
    start, line, size = 0, 1, 0
    while start < len(text):
        place, end = Place(path, line, 1), text.index("\n", start) + 1
        if named := assignment.match(text, start):
            name, value = named[1], os.environ.get(named[1])
            if named[2] and (written := value_pattern.match(text, named.end())):
                value, end = _value(written, values, place, report), written.end()
            elif named[2]:
                report.error(place, f"The value of {name} does not end at a closing quote.", "Quote the whole value.")
            elif value is None:
                report.error(place, "This line has no '=', and names nothing in your environment.", "Write NAME=value.")
            if name in lines:
                report.note(place, f"{name} is also set on line {lines[name]}; the later value is used.")
            values[name] = value and read_string(Scalar(place, value), f"The value of {name}", report)
            lines[name] = line
            if (size := size + len(value or "")) > MAX_FILE_BYTES:
                raise too_large(place, report)
        elif text[start:end].strip()[:1] not in ("", "#"):
            report.error(place, "This line is not NAME=value.", "A name has only letters, digits and '_'.")
        line += text.count("\n", start, end)
        start = end
    return values


def _value(written: re.Match[str], earlier: dict[str, str | None], place: Place, report: Report) -> str:
    double, single, bare = written.groups()
    size = 0

    def expand(found: re.Match[str]) -> str:
        nonlocal size
        if found[1] is None:
            return _ESCAPES.get(found[0][1], found[0])
        value = earlier.get(found[1], os.environ.get(found[1]))
        if value is None and found[2] is None:
            report.note(place, "A ${...} here names no variable, so it is empty.", "Single quotes keep it as text.")
        if (size := size + len(value or "")) > MAX_FILE_BYTES:
            raise too_large(place, report)
        return value or found[2] or ""

    if single is not None:
        return single.replace("\\'", "'")
    if double is not None:
        return re.sub(rf"{_REFERENCE}|\\.", expand, double)
    return re.sub(_REFERENCE, expand, re.split(r"\s#", bare, maxsplit=1)[0].strip())
