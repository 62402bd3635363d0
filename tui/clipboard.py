"""Copies text with the desktop's own program, since many terminals ignore the escape sequence for it."""

import contextlib
import subprocess
from collections.abc import Mapping
from functools import partial

# Each program is tried only if its variable is set, since it needs that to reach the desktop.
_PROGRAMS = (
    ("PATH", ["pbcopy"]),
    ("WAYLAND_DISPLAY", ["wl-copy"]),
    ("DISPLAY", ["xclip", "-selection", "clipboard"]),
    ("DISPLAY", ["xsel", "--clipboard", "--input"]),
)


def copy(text: str, variables: Mapping[str, str]) -> None:
    if "SSH_CONNECTION" in variables:  # This machine's clipboard is not the user's.
        return
    data = text.encode(errors="replace")
    run = partial(subprocess.run, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True)
    for command in (command for needed, command in _PROGRAMS if variables.get(needed)):
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            run(command, input=data, env=variables, timeout=5, check=True)
            return
