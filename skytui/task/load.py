"""Task files and shell commands, with the task flags applied. Every function raises InvalidFile with all mistakes."""

import os
from collections.abc import Sequence

from msgspec import Struct, structs

from skytui.model.errors import Problem
from skytui.model.requests import Origin
from skytui.model.task import Task, TaskGroup
from skytui.reader import fields
from skytui.reader.nodes import Entry, Place, Scalar, Table
from skytui.reader.paths import as_on_disk
from skytui.reader.report import Report
from skytui.reader.text import read_text
from skytui.task.document import read_task
from skytui.task.entrypoint import find_task_file
from skytui.task.groups import read_group, split_header
from skytui.task.overrides import NO_OVERRIDES, Flags, Overrides
from skytui.task.variables import Missing, check_registry_login, check_sizes, read_variables

MAX_TASKS = 200


class Loaded(Struct, frozen=True, kw_only=True):
    tasks: tuple[Task, ...]
    notes: tuple[Problem, ...] = ()
    missing: tuple[Missing, ...] = ()  # Variables and secrets that still need a value.
    path: str | None = None  # Absolute.
    origin: Origin | None = None
    from_flags: frozenset[str] = frozenset()  # The `envs` whose values came from --env or --env-file.
    group: TaskGroup | None = None  # For a file with a header, or with several tasks.


def load_entrypoint(words: Sequence[str], overrides: Overrides = NO_OVERRIDES) -> Loaded:
    """A task file, or else a shell command. With no words, the task is what the flags say."""
    path = find_task_file(words)
    return load_command(" ".join(words), overrides) if path is None else load_tasks(path, overrides)


def load_command(command: str, overrides: Overrides = NO_OVERRIDES) -> Loaded:
    place = Place("command")
    entries = {"run": Entry(place, Scalar(place, command))} if command.strip() else {}
    return _load([Table(place, entries)], overrides, Report())


def load_tasks(entrypoint: str | os.PathLike[str], overrides: Overrides = NO_OVERRIDES) -> Loaded:
    source, report = os.fspath(entrypoint), Report()
    if "://" in source and not os.path.exists(source):
        raise report.fatal(Place(source), "A task file must be on this machine.", "Download it first.")
    path = as_on_disk(os.path.expanduser(source))
    loaded = _load(_parse(read_text(path, report, source), source, report), overrides, report)
    return structs.replace(loaded, path=os.path.abspath(path) if os.path.isfile(path) else None)


def load_text(text: str, source: str, overrides: Overrides = NO_OVERRIDES) -> Loaded:
    report = Report()
    return _load(_parse(text, source, report), overrides, report)


def _parse(text: str, source: str, report: Report) -> list[Table]:
    from skytui.reader.yaml_tree import parse_documents

    documents = parse_documents(text, source, report)
    if not documents:
        raise report.fatal(Place(source, 1, 1), "The file holds no task.", "A small one is 'run: echo hello'.")
    tables = [table for document in documents if (table := fields.read_table(document, "A task", report))]
    if not tables:
        raise report.failure()
    return tables


def _load(documents: list[Table], overrides: Overrides, report: Report) -> Loaded:
    flags = Flags(overrides, report)
    header, documents = split_header(documents)
    if len(documents) > MAX_TASKS:
        fix = "For many runs of one task, use `skytui jobs launch --num-jobs N`."
        raise report.fatal(documents[MAX_TASKS].place, f"A file holds at most {MAX_TASKS} tasks.", fix)
    # All of the secrets are known before any message quotes the file.
    variables = [flags.variables_over(read_variables(document, report)) for document in documents]
    tasks = [read_task(document, its, report) for document, its in zip(documents, variables, strict=True)]
    for each in variables:
        check_registry_login(each, report)
        check_sizes(each, report)
    group = read_group(header, documents, tasks, report) if header else None
    if len(tasks) == 1:
        tasks = [flags.apply_to(structs.replace(tasks[0], name=tasks[0].name or (group and group.name)))]
    else:
        group = group or TaskGroup()
        group = structs.replace(group, name=flags.read_name() or group.name)
        tasks = flags.apply_to_several(tasks)
    allow_from = flags.read_allow_from()
    tasks = [structs.replace(task, allow_from=allow_from) for task in tasks]
    missing = {(each.name, each.secret): each for its in reversed(variables) for each in its.missing()}
    in_order = sorted(missing.values(), key=lambda each: each.line or 0)
    notes = report.finish()
    return Loaded(
        tasks=tuple(tasks),
        notes=notes,
        missing=tuple(in_order),
        group=group,
        origin=flags.origin(),
        from_flags=flags.variable_names,
    )
