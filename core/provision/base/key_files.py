"""Reads the files in which a cloud's own tools keep the caller's credentials."""

from pathlib import Path

from skytui.model.errors import BadCredentials, Scope
from skytui.model.requests import Caller
from skytui.reader.text import decode, normalise


def located(caller: Caller, written: str) -> Path:
    return Path(caller.cwd, caller.expand_home(written))


def read(path: Path) -> str | None:
    """Return the text, whatever its encoding and line endings, or None if there is no such file."""
    try:
        data = path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise unusable(f"Cannot read {path}: {error.strerror}.", "Make it a file that you may read.") from None
    return normalise(decode(data))


def unusable(message: str, fix: str) -> BadCredentials:
    return BadCredentials(message, fix=fix, scope=Scope.PROVIDER)
