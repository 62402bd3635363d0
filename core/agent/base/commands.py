"""Runs the machine's own programs, any of which may be missing or hang."""

from __future__ import annotations

import subprocess
from typing import Any

SUDO = ["sudo", "-n"]
DETACHED: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
DETACHED["start_new_session"] = True


def attempt(
    command: list[str], limit: float | None = None, environment: dict[str, str] | None = None, feed: str = ""
) -> subprocess.CompletedProcess[str]:
    """Run a command. If it cannot be started, or takes longer than `limit`, its exit code is 127."""
    try:
        return subprocess.run(
            command, input=feed, capture_output=True, encoding="utf-8", errors="replace", timeout=limit, env=environment
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return subprocess.CompletedProcess(command, 127, "", str(error))


def succeeds(command: list[str], limit: float | None = None) -> bool:
    return not attempt(command, limit).returncode
