"""Keeps to one engine where several machines share the home, since a network filesystem's locks may hold on one only.

The engine keeps touching a file that is named after its machine.
"""

import contextlib
import os
import socket
import time
from pathlib import Path

from skytui.home import Home
from skytui.model.errors import EngineError

INTERVAL = 5
_SILENCE = 90  # An engine whose file is older has died, or its machine has.


def refuse_if_elsewhere(home: Home) -> None:
    for host, age in _others(home).items():
        if age < _SILENCE:
            raise elsewhere(home, host)


def elsewhere(home: Home, host: str) -> EngineError:
    return EngineError(
        f"The engine of {home.root} runs on {host}, which shares that folder with this machine.",
        fix=f"Add `--remote {host}`, or log in there. `skytui engine stop` there lets it start here. "
        f"If {host} is down, try again in {_SILENCE} s.",
    )


def claim(home: Home) -> None:
    """Of two machines that do this at once, at least one sees the other."""
    with contextlib.suppress(OSError):  # Its disk may be full.
        _own(home).parent.mkdir(exist_ok=True)
        _own(home).touch()
    for host, age in _others(home).items():
        if age < _SILENCE:
            release(home)
            raise elsewhere(home, host)
        _own(home).with_name(host).unlink(missing_ok=True)


def renew(home: Home) -> None:
    """Raise EngineError if another machine has taken over while this one was silent."""
    try:
        os.utime(_own(home))
    except OSError:
        claim(home)


def release(home: Home) -> None:
    with contextlib.suppress(OSError):
        _own(home).unlink()


def _own(home: Home) -> Path:
    return home.root / "engine-hosts" / socket.gethostname()


def _others(home: Home) -> dict[str, float]:
    """Return each one's age by the file server's clock, since the machines' own may differ."""
    own, ages = _own(home), {}
    with contextlib.suppress(OSError):
        for path in set(own.parent.iterdir()) - {own}:
            now = time.time()
            with contextlib.suppress(OSError):
                os.utime(own.parent)
                now = own.parent.stat().st_mtime
            with contextlib.suppress(OSError), path.open() as file:  # Opening it bypasses NFS's cache.
                ages[path.name] = now - os.fstat(file.fileno()).st_mtime
    return ages
