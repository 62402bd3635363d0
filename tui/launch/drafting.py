"""Turns what the launch form holds into a request, the command that would do the same, and any mistakes."""

import os
import re
import shlex
from collections.abc import Collection
from itertools import count
from pathlib import Path

from msgspec import structs

from skytui.model.budget import Budget
from skytui.model.errors import BadInput, InvalidFile, Problem
from skytui.model.requests import LaunchRequest
from skytui.model.resources import Autostop
from skytui.model.task import Task
from skytui.task.load import Loaded, load_entrypoint, load_tasks
from skytui.task.overrides import Overrides
from skytui.task.secrets import HIDDEN, replacer, secret_values
from tui import hints, task_files
from tui.launch.budget_field import budget_words, read_budget
from tui.launch.draft import Answers, Draft, Source
from tui.launch.managed_draft import prepare_managed
from tui.timers import read_timer, write_timer

_FIELD_OF_FLAG = {"--infra": "infra", "--gpus": "gpus", "--num-nodes": "nodes", "--env": "env", "--secret": "secret"}
_ANSWERS = {"": None, "yes": True, "y": True, "true": True, "no": False, "n": False, "false": False}


def prepare(source: Source, answers: Answers, *, cwd: str, taken: Collection[str], on: str | None) -> Draft:
    """It reads files, so it may block. `on` is the cluster of an exec, and `taken` the names in use."""
    draft = Draft(path=Path(source.entry) if source.is_file else None)
    overrides = _overrides(answers, draft)
    if draft.path and (workdir := task_files.example_workdir(draft.path)):
        overrides = structs.replace(overrides, workdir=task_files.short_name(workdir, cwd))
    loaded = _load(source, overrides, draft)
    several = loaded is not None and len(loaded.tasks) > 1
    recovers = loaded is not None and any(each.job_recovery for each in loaded.tasks[0].resources)
    why_managed = "yes: it is a pipeline" if several else "yes: it has job_recovery" if recovers else ""
    choice = _yes_or_no("managed", answers, draft)
    draft.is_managed = on is None and (bool(why_managed) if choice is None else choice)
    budget = _budget(answers, draft)
    if draft.is_managed:
        draft.defaults = _defaults(loaded.tasks[0], None, None) if loaded else {}
        start, flags = ["jobs", "launch"], prepare_managed(loaded, source, answers, budget, draft)
    else:
        if loaded and several:
            fix = "Give each a file of its own." if on else "Answer yes in Managed to run them in order."
            message = f"The file holds {len(loaded.tasks)} tasks, and a plain job is one."
            draft.file_problems.append(Problem(message=message, suggestion=fix))
        start, flags = _prepare_plain(loaded, answers, budget, taken, on, draft)
    if loaded:
        draft.notes, draft.missing = loaded.notes, loaded.missing
        draft.defaults["managed"] = why_managed or "no (yes: recover it, then tear it down)"
    entry = _quote_path(task_files.short_name(draft.path, cwd)) if draft.path else shlex.quote(source.entry)
    words = [*overrides.to_flags(), *flags, *budget_words(budget)]
    command = f"skytui {shlex.join(start)} {entry} {shlex.join(words)}".rstrip()
    secrets = [value for task in (loaded.tasks if loaded else ()) for value in secret_values(task)]
    draft.command = replacer(dict.fromkeys(secrets, HIDDEN))(hints.aimed(command))
    return draft


def _prepare_plain(
    loaded: Loaded | None, answers: Answers, budget: Budget | None, taken: Collection[str], on: str | None, draft: Draft
) -> tuple[list[str], list[str]]:
    """Returns the words of its command: those before the task, and the flags."""
    task = loaded.tasks[0] if loaded else Task()
    own_timer = task.resources[0].autostop
    timer_text = answers.fields.get("autostop", "")
    timer = _timer(timer_text, own_timer, draft)
    if timer_text and not timer:
        task = task.with_autostop_off()
    suggested = _free_name(task.name, taken)
    cluster = on or answers.fields.get("cluster") or suggested
    if loaded:
        draft.defaults = _defaults(task, suggested, own_timer)
        if not (draft.field_problems or draft.file_problems):
            draft.request = LaunchRequest(
                task=task, cluster=cluster, autostop=timer, budget=budget, task_file=loaded.path
            )
    start = ["exec", on] if on else ["launch", *(["-c", cluster] if cluster else [])]
    return start, _timer_flags(timer) if timer_text else []


def _yes_or_no(name: str, answers: Answers, draft: Draft) -> bool | None:
    text = answers.fields.get(name, "").lower()
    if text not in _ANSWERS:
        draft.blame(name, "Answer yes or no.")
    return _ANSWERS.get(text)


def _budget(answers: Answers, draft: Draft) -> Budget | None:
    try:
        return read_budget(answers.fields.get("budget", ""))
    except BadInput as error:
        draft.blame("budget", str(error))
        return None


def _overrides(answers: Answers, draft: Draft) -> Overrides:
    fields = answers.fields
    variables: dict[str, list[str]] = {"env": [], "secret": []}
    for name, words in variables.items():
        try:
            words += shlex.split(fields.get(name, ""))
        except ValueError:
            draft.blame(name, "A quote is not closed.")
    for missing, value in answers.asked.items():
        if value:
            variables["secret" if missing.secret else "env"].append(f"{missing.name}={value}")
    return Overrides(
        infra=fields.get("infra") or None,
        gpus=fields.get("gpus") or None,
        num_nodes=fields.get("nodes") or None,
        use_spot=_yes_or_no("spot", answers, draft),
        env=tuple(variables["env"]),
        secret=tuple(variables["secret"]),
    )


def _load(source: Source, overrides: Overrides, draft: Draft) -> Loaded | None:
    try:
        loaded = load_tasks(source.entry, overrides) if source.is_file else load_entrypoint([source.entry], overrides)
    except InvalidFile as error:
        for problem in error.problems:
            if name := _FIELD_OF_FLAG.get(problem.source):
                draft.field_problems.setdefault(name, []).append(problem)
            else:
                draft.file_problems.append(problem)
        if os.path.isfile(typed := os.path.expanduser(source.entry)):
            draft.path = Path(typed).absolute()
        return None
    draft.path = Path(loaded.path) if loaded.path else None
    return loaded


def _timer(text: str, own: Autostop | None, draft: Draft) -> Autostop | None:
    try:
        return read_timer(text, own) if text else None
    except BadInput as error:
        draft.blame("autostop", str(error))
        return None


def _timer_flags(timer: Autostop | None) -> list[str]:
    return ["-i", f"{timer.idle_minutes:g}", *(["--down"] * timer.down)] if timer else ["-i", "-1"]


def _quote_path(path: str) -> str:
    return f"~/{shlex.quote(path[2:])}" if path.startswith("~/") else shlex.quote(path)


def _free_name(task_name: str | None, taken: Collection[str]) -> str | None:
    """The task's name, made legal and new: an existing cluster is reused only if the user names it."""
    stem = re.sub(r"^[^A-Za-z]+|[^A-Za-z0-9]+$", "", re.sub(r"[^A-Za-z0-9_.-]+", "-", task_name or "")[:40])
    used = {name.lower() for name in taken}
    names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    return next(name for name in names if name.lower() not in used) if stem else None


def _defaults(task: Task, name: str | None, timer: Autostop | None) -> dict[str, str]:
    def either(texts: list[str]) -> str:
        return " or ".join(dict.fromkeys(texts))

    places = ["/".join(filter(None, (each.cloud, each.region, each.zone))) for each in task.resources]
    return {
        "cluster": name or "a new name",
        "infra": either([place or "any (or: aws, k8s, ssh/POOL, local…)" for place in places]),
        "gpus": either([str(each.accelerator or "none") for each in task.resources]),
        "nodes": str(task.num_nodes),
        "spot": either(["yes" if each.use_spot else "no" for each in task.resources]),
        "autostop": write_timer(timer) if timer else "off (or: 30m, 2h down)",
    }
