"""The launch form's fields for the paths that are downloaded when the job ends."""

import shlex
from collections.abc import Mapping

from skytui.model.managed import ManagedRequest
from skytui.model.requests import LaunchRequest
from tui.launch.draft import Draft


def read_outputs(fields: Mapping[str, str], draft: Draft) -> tuple[tuple[str, ...], str | None]:
    try:
        paths = tuple(shlex.split(fields.get("outputs", "")))
    except ValueError:
        draft.add_problem("outputs", "A quote is not closed.")
        return (), None
    return paths, fields.get("output_dir") or None if paths else None


def write_outputs(request: LaunchRequest | ManagedRequest, *, is_own: bool) -> dict[str, str]:
    """Return the fields' values. Another person's request must not choose where this user's files are written."""
    return {"outputs": shlex.join(request.outputs), "output_dir": (request.output_dir or "") * is_own}


def output_words(flag: str, paths: tuple[str, ...], folder: str | None) -> list[str]:
    return [*(word for path in paths for word in (flag, path)), *([f"{flag}-dir", folder] if folder else [])]
