"""The launch form's data: the task's source, the user's answers, and the draft request that they give."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from skytui.model.errors import Problem
from skytui.model.managed import ManagedRequest
from skytui.model.requests import LaunchRequest
from skytui.model.resources import WaitFor
from skytui.task.overrides import NO_OVERRIDES, Overrides
from skytui.task.variables import Missing


@dataclass(frozen=True)
class Source:
    entry: str  # A path, or what was typed.
    title: str
    is_file: bool = False  # Otherwise it is read as the command line would read it.
    # The rest is for a task that is being run again.
    earlier: ManagedRequest | None = None  # The request of the earlier managed job.
    folder: str | None = None  # Relative paths start here, and not in the app's folder.
    flags: Overrides = NO_OVERRIDES  # The flags that the form has no field for.
    wait_for: WaitFor | None = None
    withheld: tuple[Missing, ...] = ()  # Flags set them, so the file's values would be the wrong ones.
    workdir: str = ""  # It applies if the task names none.
    copy_of: str | None = None  # The user's file, if this is a copy of the task as that was launched.
    note: str = ""
    other: "Source | None" = None  # The task as it was launched, or its file as it is now.


@dataclass(frozen=True)
class Answers:
    fields: Mapping[str, str]  # By the names in fields.py.
    asked: Mapping[Missing, str]  # The values of the variables that the file leaves empty.
    stamps: tuple[object, ...] = ()  # They change whenever a file that the task is read from does.


@dataclass
class Draft:
    request: LaunchRequest | None = None  # None while there are mistakes. Variables may still lack values.
    is_managed: bool = False
    joins_cluster: bool = False  # It is a plain job for a cluster that exists.
    has_ports: bool = False
    managed: ManagedRequest | None = None  # For a managed job this is sent, and `request` has its first task.
    path: Path | None = None
    command: str = ""
    workdir: str = ""  # The folder or repository that it uploads, for display.
    field_problems: dict[str, list[Problem]] = field(default_factory=dict)
    file_problems: list[Problem] = field(default_factory=list)
    notes: tuple[Problem, ...] = ()
    missing: tuple[Missing, ...] = ()
    defaults: dict[str, str] = field(default_factory=dict)  # What each field means when left empty.

    def add_problem(self, name: str, message: str) -> None:
        self.field_problems.setdefault(name, []).append(Problem(message=message))
