"""What the launch form holds, and what has been made of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from skytui.model.errors import Problem
from skytui.model.managed import ManagedRequest
from skytui.model.requests import LaunchRequest
from skytui.task.variables import Missing


@dataclass(frozen=True)
class Source:
    entry: str  # A path, or what was typed.
    title: str
    is_file: bool = False  # Otherwise it is read as the command line would read it.
    earlier: ManagedRequest | None = None  # That of the managed job which is being run again.


@dataclass(frozen=True)
class Answers:
    fields: Mapping[str, str]  # By the names in fields.py.
    asked: Mapping[Missing, str]  # For the variables that the file leaves empty.


@dataclass
class Draft:
    request: LaunchRequest | None = None  # None while there are mistakes. Variables may still lack values.
    is_managed: bool = False
    managed: ManagedRequest | None = None  # If it is, what is sent instead of `request`, which has its first task.
    path: Path | None = None
    command: str = ""
    field_problems: dict[str, list[Problem]] = field(default_factory=dict)
    file_problems: list[Problem] = field(default_factory=list)
    notes: tuple[Problem, ...] = ()
    missing: tuple[Missing, ...] = ()
    defaults: dict[str, str] = field(default_factory=dict)  # What each field means when left empty.

    def blame(self, name: str, message: str) -> None:
        self.field_problems.setdefault(name, []).append(Problem(message=message))
