"""Edits the SSH user's crontab, which needs no root."""

from __future__ import annotations

import os
import subprocess


def replace_lines(mark: str, lines: list[str]) -> bool:
    """Put `lines` in place of those that contain `mark`. Return False if the user cannot have a crontab."""
    try:
        listed = subprocess.run(["crontab", "-l"], capture_output=True)
        if listed.returncode and b"no crontab" not in listed.stderr:  # Writing would erase what could not be read.
            return False
        old = listed.stdout.splitlines()
        new = [*(line for line in old if os.fsencode(mark) not in line), *map(os.fsencode, lines)]
        command, table = ["crontab", "-" if new else "-r"], b"".join(line + b"\n" for line in new)
        return new == old or not subprocess.run(command, input=table, capture_output=True).returncode
    except OSError:
        return False
