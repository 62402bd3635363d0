"""Creates files that only their owner can read, such as saved logs, which may hold a secret."""

import contextlib
import os
from pathlib import Path
from typing import BinaryIO


def open_private(path: Path, *, must_be_new: bool = False) -> BinaryIO:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | (os.O_EXCL if must_be_new else os.O_TRUNC), 0o600)
    with contextlib.suppress(OSError):  # Some filesystems have no modes.
        os.fchmod(descriptor, 0o600)  # An earlier copy may have been readable by others.
    return open(descriptor, "wb")
