"""Copies text with the desktop's own program, since many terminals ignore the escape sequence for it."""

import contextlib
import subprocess
from collections.abc import Mapping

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
    data, quiet = text.encode(errors="replace"), subprocess.DEVNULL
    for command in (command for needed, command in _PROGRAMS if variables.get(needed)):
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            subprocess.run(
                command,
                input=data,
                env=variables,
                stdout=quiet,
                stderr=quiet,
                timeout=5,
                check=True,
                start_new_session=True,
            )
            return
