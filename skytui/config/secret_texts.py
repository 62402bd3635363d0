"""A caller is stored with its work. Its --config values and texts that may hold a secret go to private files."""

import re
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from skytui.home import Home
from skytui.model.errors import BadInput
from skytui.model.requests import Caller

_REFERENCE = "config-secret-[0-9a-f]{32}"  # A stored caller has this in place of the text. It names the text's file.
unwritten: dict[Path, str] = {}  # The files that the engine could not write yet, as its disk is full.


def folder(home: Home) -> Path:
    return home.root / "config-secrets"


def rewritten(caller: Caller, change: Callable[[str], str]) -> Caller:
    if not caller.config_overrides and not caller.config_files:
        return caller
    flags = tuple(flag if flag in caller.config_files else change(flag) for flag in caller.config_overrides)
    files = {name: change(text) for name, text in caller.config_files.items()}
    return replace(caller, config_overrides=flags, config_files=files)


def is_reference(text: str) -> bool:
    return re.fullmatch(_REFERENCE, text) is not None


def restored(home: Home, caller: Caller) -> Caller:
    def recall(text: str) -> str:
        if not is_reference(text):
            return text
        try:
            return unwritten.get(folder(home) / text) or (folder(home) / text).read_text(encoding="utf-8")
        except OSError as error:
            message = f"Cannot read the settings that were given with this, in {error.filename}: {error.strerror}."
            raise BadInput(message, fix="Run the command again.") from None

    return rewritten(caller, recall)
