"""Describes what a folder or a task may do only once the user has trusted it."""

from collections.abc import Sequence

from msgspec import Struct

from skytui.model.errors import BadInput
from skytui.sanitise import one_line

EVERYTHING = "*"  # Among a caller's trusted digests, this stands for all.
TASK = "task"  # This is the place of a setting in a task that has no file.


class Concern(Struct, frozen=True, kw_only=True):
    """One setting or link that needs trust."""

    place: str  # This is the path of the file that has the setting, or of the link.
    line: int | None = None
    key: str = ""  # This is the setting's dotted name.
    text: str
    digest: str  # It covers the setting and its value, or the link and its target.
    content: str = ""  # For a project's file, this is the digest of all of it.

    def describe(self, cwd: str) -> str:
        place = self.place.removeprefix(f"{cwd}/")
        return one_line(f"{place}:{self.line}: {self.text}" if self.line else f"{place}: {self.text}")


class NeedsTrust(BadInput):
    concerns: Sequence[Concern] = ()
