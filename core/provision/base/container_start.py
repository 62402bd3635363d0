"""The command that turns a container of any image into a node: it installs what is missing, and serves SSH."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from core import installation

PUBLIC_KEY = "SKYTUI_PUBLIC_KEY"  # The container's variable with the key to let in.
STATE = "/.skytui-start"  # Where it cannot write there, it uses the same name under /tmp.
# Run on the node, this makes the container exit with status 0, which nothing else does.
END_SCRIPT = f'kill -USR1 "$(cat {STATE}/pid 2>/dev/null || cat /tmp{STATE}/pid)"\n'


class Login(NamedTuple):
    user: str
    host_key: str


def command(port: int, withheld: Sequence[str] = ()) -> list[str]:
    """SSH sessions get the container's variables, except those `withheld`."""
    script = installation.read(Path(__file__).with_suffix(".sh")).decode()
    return ["sh", "-c", script, "skytui", STATE, str(port), PUBLIC_KEY, *withheld]


def login_in(line: str) -> Login | None:
    match = re.fullmatch(r"skytui ready: (\S+) (\S+ \S+)\s*", line)
    return Login(*match.groups()) if match else None


def failure_in(output: str) -> str | None:
    """Return why the container gave up, if its output says so."""
    return next(iter(re.findall(r"(?m)^skytui: (.+)", output)), None)
