"""Remembers whether the user accepts machines whose timers only this computer's engine can fire."""

import contextlib

from skytui.files.writing import replace_file
from skytui.home import Home
from skytui.model.errors import EngineError

HOW_TO_ACCEPT = "Accept that with --engine-may-enforce"  # The app's dialog puts its own way in this place.


def answer(home: Home) -> bool | None:
    with contextlib.suppress(OSError):
        return {b"yes": True, b"no": False}.get(home.engine_consent.read_bytes().strip())
    return None


def remember(home: Home, agrees: bool) -> None:
    home.create()
    try:
        replace_file(home.engine_consent, b"yes\n" if agrees else b"no\n")
    except OSError as error:
        raise EngineError(f"Cannot write to {home.engine_consent}: {error.strerror}.") from error
