"""Writes the files of skytui/config/secret_texts.py, and deletes those that no unfinished work refers to."""

import hashlib
import re
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from core.agent.base.folder import write_file
from core.store import log_files
from core.store.records import Store
from core.store.spool import Spool
from skytui.config import secret_texts
from skytui.home import Home
from skytui.model.errors import DiskFull
from skytui.model.requests import Caller
from skytui.task.secrets import is_secret_name, url_secrets


def withhold(home: Home, spool: Spool, caller: Caller) -> Caller:
    """Return the caller with each config text that may hold a secret replaced by the name of a private file."""

    def set_aside(text: str) -> str:
        if secret_texts.is_reference(text) or not _may_hold_a_secret(text):
            return text
        content = text.encode()
        path = secret_texts.folder(home) / f"config-secret-{hashlib.sha256(content).hexdigest()[:32]}"
        if log_files.read(path, 0, size=-1) != content:
            secret_texts.unwritten[path] = text
            try:
                spool.rewrite(path, partial(_write, path, content))
            except OSError as error:
                raise DiskFull.at(home.root) from error
        return path.name

    return secret_texts.rewritten(caller, set_aside)


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(mode=0o700, exist_ok=True)
    write_file(str(path), content)
    secret_texts.unwritten.pop(path, None)


def _may_hold_a_secret(text: str) -> bool:
    """Judge the text by its words alone, since it may not parse, and a comment counts too."""
    words = set(re.findall(r"[\w-]+", text.lower()))
    return "bearer" in words or any(map(is_secret_name, words)) or bool(url_secrets(text))


def delete_unused(home: Home, store: Store, callers: Iterable[Caller]) -> None:
    """`callers` are those of the calls under way, which may be about to be stored."""
    if store.damage or store.is_in_memory:  # The database on disk may need others.
        return
    in_use = {text for caller in callers for text in (*caller.config_overrides, *caller.config_files.values())}
    for path in secret_texts.folder(home).glob("*"):
        if path.name not in in_use and not store.mentions(path.name):
            path.unlink(missing_ok=True)
