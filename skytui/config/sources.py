"""Finds and parses the files and flags that configuration comes from."""

import os
from pathlib import Path

from skytui.model.requests import Caller
from skytui.reader.nodes import Entry, Node, Place, Scalar, Table, from_data
from skytui.reader.paths import as_on_disk
from skytui.reader.report import Report
from skytui.reader.text import read_text

_FLAG = Place("--config")


def own_or_skypilots(own: Path, caller: Caller) -> Path | None:
    """Return our file if it exists, or else the one of that name in ~/.sky."""
    # A broken link of ours is an error to report, and no reason to use other settings.
    skypilots = Path(caller.home, ".sky", own.name)
    return own if os.path.lexists(own) else skypilots if os.path.exists(skypilots) else None


def expand_path(path: str, caller: Caller, base: str) -> str:
    """Resolve `~` and relative paths for the caller, since the engine has another home and folder."""
    return as_on_disk(os.path.join(base, caller.expand_home(path)))


def read_file(path: str, report: Report) -> Node:
    if os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path):
        raise report.fatal(Place(path), "This is a pipe or a device, which the engine cannot read.", "Use a file.")
    return parse_text(read_text(path, report), path, report)


def parse_text(text: str, source: str, report: Report) -> Node:
    from skytui.reader.yaml_tree import parse_documents

    documents = parse_documents(text, source, report)
    if len(documents) > 1:
        report.error(documents[1].place, "A second YAML document starts here.", "Remove the '---' above it.")
    return documents[0] if documents else from_data(None, Place(source))


def read_flag(argument: str, caller: Caller, report: Report) -> Node:
    """Parse a value of `--config`, which is `dotted.key=value` or a file."""
    if argument in caller.config_files:
        return parse_text(caller.config_files[argument], argument, report)
    path = expand_path(argument, caller, caller.cwd)
    key, equals, text = argument.partition("=")
    if not equals or os.path.isfile(path):
        if not os.path.lexists(path) and not argument.lower().endswith((".yaml", ".yml")):
            message = f"{report.quote_key(argument)} is neither a file nor a setting with its value."
            raise report.fatal(_FLAG, message, "Write, for example, provision.ssh_timeout=30.")
        return read_file(path, report)
    text = text.strip()
    node = parse_text(text, _FLAG.source, report) if text[:1] in tuple("[{'\"") else Scalar(_FLAG, text, bare=True)
    # Only the first few parts can be known keys, and the rest need not nest without limit.
    for name in reversed(key.strip().split(".", 16)):
        node = Table(_FLAG, {name: Entry(_FLAG, node)})
    return node
