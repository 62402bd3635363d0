"""Writes a small file so that, whatever happens, it holds either all of the old or all of the new."""

import os
import stat
from pathlib import Path


def replace_file(path: Path, content: bytes) -> None:
    """Replace the file atomically. It keeps its mode, a link stays a link, and a new file is private."""
    path = path.resolve()
    draft = path.with_name(f".{path.name}.skytui-{os.urandom(4).hex()}")
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            if path.exists():
                os.fchmod(descriptor, stat.S_IMODE(path.stat().st_mode))
            os.fsync(descriptor)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
