"""Turns what the launch form holds into a request, the command that would do the same, and any mistakes."""

import os
import posixpath
import re
import shlex
from collections.abc import Collection
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import structs

from skytui import display
from skytui.files import uploads
from skytui.model.errors import BadInput, InvalidFile, Problem, SkytuiError
from skytui.model.requests import Caller, LaunchRequest, OnConflict
from skytui.model.resources import Autostop, Budget
from skytui.model.task import GitWorkdir, Task
from skytui.task.load import Loaded, load_entrypoint, load_tasks
from skytui.task.mounts import REMOTE_WORKDIR
from skytui.task.overrides import Overrides
from skytui.task.secrets import HIDDEN, redact, replacer, secret_values
from tui import task_files
from tui.launch.draft import Answers, Draft, Source
from tui.launch.field_values import (
    budget_words,
    output_words,
    read_budget,
    read_outputs,
    read_timer,
    split_hourly,
    write_timer,
)
from tui.launch.managed_draft import prepare_managed
from tui.text import hints

if TYPE_CHECKING:
    from tui.window import Window


class LastWorkdirs:
    """Finds the workdir that was last sent to a cluster or pool. Its methods block, and return "" for no local folder.

    A task that names none runs in those files. The user expects them as they are now, so they go again.
    """

    def __init__(self, app: "Window") -> None:
        self._client = app.client
        # A managed job's cluster and a pool's worker were sent a snapshot, and not the user's folder.
        self._clusters = {each.name for each in app.records.live_clusters() if not (each.managed_job or each.pool)}
        self._pools = set(app.records.pools)

    def of_cluster(self, name: str) -> str:
        return self._client.last_workdir(name) if name in self._clusters else ""

    def of_pool(self, name: str) -> str:
        workdir = self._client.managed.pool_task(name).workdir if name in self._pools else None
        return workdir if isinstance(workdir, str) else ""


_FIELD_OF_FLAG = {"--num-nodes": "nodes", "--allow-from": "allow_from", "--max-hourly-cost": "budget"} | {
    f"--{name}": name for name in ("infra", "gpus", "env", "secret", "workdir")
}
_CONFLICT_ANSWERS: dict[str, OnConflict | None] = {"": None, "wait": None, "in place": "in_place", "replace": "replace"}
_NO_WORKDIR = "none"
_ANSWERS = {"": None, "yes": True, "y": True, "true": True, "no": False, "n": False, "false": False}


def prepare(
    source: Source, answers: Answers, *, caller: Caller, taken: Collection[str], on: str | None, last: LastWorkdirs
) -> Draft:
    """Return the draft. This blocks on files. `on` is the cluster of an exec, and `taken` has the names in use."""
    draft = Draft(path=Path(source.entry) if source.is_file else None)
    cwd = source.folder or caller.cwd
    overrides = _overrides(source.flags, answers, draft)
    if draft.path and not overrides.workdir and (workdir := task_files.example_workdir(draft.path)):
        overrides = structs.replace(overrides, workdir=task_files.short_name(workdir, cwd))
    loaded = _load(source, overrides, draft)
    several = loaded is not None and len(loaded.tasks) > 1
    recovers = loaded is not None and any(each.job_recovery for each in loaded.tasks[0].resources)
    why_managed = "yes: it is a pipeline" if several else "yes: it has job_recovery" if recovers else ""
    choice = _yes_or_no("managed", answers, draft)
    draft.is_managed = on is None and (bool(why_managed) if choice is None else choice)
    budget = _budget(answers, draft)
    words = overrides.to_flags()
    if loaded:
        if inherited := _inherited_workdir(loaded, source, answers, on, last, draft):
            tasks = tuple(structs.replace(each, workdir=each.workdir or inherited) for each in loaded.tasks)
            loaded = structs.replace(loaded, tasks=tasks)
            words += ["--workdir", task_files.short_name(Path(inherited), cwd)]
        loaded = _anchored(loaded, structs.replace(caller, cwd=cwd))
        if source.copy_of:
            loaded = structs.replace(loaded, path=source.copy_of, origin=None)
    if draft.is_managed:
        draft.defaults = _defaults(loaded.tasks[0], None, None) if loaded else {}
        start, flags = ["jobs", "launch"], prepare_managed(loaded, source, answers, budget, draft)
    else:
        if loaded and several:
            fix = "Give each a file of its own." if on else "Answer yes in Managed to run them in order."
            message = f"The file holds {len(loaded.tasks)} tasks, and a plain job is one."
            draft.file_problems.append(Problem(message=message, suggestion=fix))
        start, flags = _prepare_plain(loaded, source, answers, budget, taken, on, draft)
    if loaded:
        named = {word.partition("=")[0] for word in (*overrides.env, *overrides.secret)}
        named |= {each.name for each in loaded.missing}
        draft.notes += loaded.notes
        draft.has_ports = any(each.ports for task in loaded.tasks for each in task.resources)
        draft.missing = (*loaded.missing, *(each for each in source.withheld if each.name not in named))
        draft.workdir = _shown_workdir(redact(loaded.tasks[0]), caller.cwd)
        draft.defaults["workdir"] = draft.workdir or "none (or: . for this folder)"
        draft.defaults["managed"] = why_managed or "no (yes: recover it, then tear it down)"
    entry = _quote_path(task_files.short_name(draft.path, cwd)) if draft.path else shlex.quote(source.entry)
    words += [*flags, *budget_words(budget)]
    command = hints.with_remote(f"skytui {shlex.join(start)} {entry} {shlex.join(words)}".rstrip())
    if cwd != caller.cwd:
        command = f"cd {_quote_path(task_files.short_name(Path(cwd), caller.cwd))} && {command}"
    secrets = [value for task in (loaded.tasks if loaded else ()) for value in secret_values(task)]
    draft.command = replacer(dict.fromkeys(secrets, HIDDEN))(command)
    return draft


def _inherited_workdir(
    loaded: Loaded, source: Source, answers: Answers, on: str | None, last: LastWorkdirs, draft: Draft
) -> str:
    fields, has_own = answers.fields, all(task.workdir for task in loaded.tasks)
    if fields.get("workdir") == _NO_WORKDIR:
        if has_own:
            draft.add_problem("workdir", "The task names a workdir. Edit the task to remove it.")
        return ""
    targets = [posixpath.normpath(each) for task in loaded.tasks for each in (*task.file_mounts, *task.buckets)]
    if has_own or REMOTE_WORKDIR in targets:
        return ""
    try:
        folder = source.workdir or (
            last.of_pool(fields.get("pool", "")) if draft.is_managed else last.of_cluster(on or fields["cluster"])
        )
    except SkytuiError as error:
        draft.add_problem("workdir", str(error))
        return ""
    if folder and not os.path.isdir(folder):
        draft.notes = (Problem(message=f"The last workdir, {folder}, is not on this machine, so nothing is uploaded."),)
        return ""
    return folder


def _anchored(loaded: Loaded, caller: Caller) -> Loaded:
    origin = loaded.origin and structs.replace(loaded.origin, folder=caller.cwd)
    return structs.replace(loaded, tasks=tuple(uploads.anchored(each, caller) for each in loaded.tasks), origin=origin)


def _shown_workdir(task: Task, cwd: str) -> str:
    if isinstance(task.workdir, GitWorkdir):
        return task.workdir.url
    return task_files.short_name(Path(task.workdir), cwd) if task.workdir else ""


def _prepare_plain(
    loaded: Loaded | None,
    source: Source,
    answers: Answers,
    budget: Budget | None,
    taken: Collection[str],
    on: str | None,
    draft: Draft,
) -> tuple[list[str], list[str]]:
    """Fill in the draft's request, and return the equivalent command's words before and after the task."""
    task = loaded.tasks[0] if loaded else Task()
    own_timer = task.resources[0].autostop
    timer_text = answers.fields.get("autostop", "")
    timer = _timer(timer_text, own_timer, draft)
    if timer and source.wait_for:
        timer = structs.replace(timer, wait_for=source.wait_for)
    if timer_text and not timer:
        task = task.with_autostop_off()
    outputs, output_dir = read_outputs(answers.fields, draft)
    suggested = _free_name(task.name, taken)
    cluster = on or answers.fields.get("cluster") or suggested
    draft.joins_cluster = cluster in taken
    on_conflict = _on_conflict(answers, draft) if draft.joins_cluster else None
    if loaded:
        draft.defaults = _defaults(task, suggested, own_timer)
        if not (draft.field_problems or draft.file_problems):
            draft.request = LaunchRequest(
                task=task,
                cluster=cluster,
                autostop=timer,
                budget=budget,
                outputs=outputs,
                output_dir=output_dir,
                on_conflict=on_conflict,
                task_file=loaded.path,
                origin=loaded.origin,
            )
    start = ["exec", on] if on else ["launch", *(["-c", cluster] if cluster else [])]
    flags = _timer_flags(timer, own_timer) if timer_text else []
    flags += [f"--{on_conflict.replace('_', '-')}"] if on_conflict else []
    return start, [*flags, *output_words("--download", outputs, output_dir)]


def _on_conflict(answers: Answers, draft: Draft) -> OnConflict | None:
    text = " ".join(answers.fields.get("conflict", "").lower().replace("-", " ").split())
    if text not in _CONFLICT_ANSWERS:
        draft.add_problem("conflict", "Answer wait, in place or replace.")
    return _CONFLICT_ANSWERS.get(text)


def _yes_or_no(name: str, answers: Answers, draft: Draft) -> bool | None:
    text = answers.fields.get(name, "").lower()
    if text not in _ANSWERS:
        draft.add_problem(name, "Answer yes or no.")
    return _ANSWERS.get(text)


def _budget(answers: Answers, draft: Draft) -> Budget | None:
    try:
        return read_budget(split_hourly(answers.fields.get("budget", ""))[1])
    except BadInput as error:
        draft.add_problem("budget", str(error))
        return None


def _overrides(flags: Overrides, answers: Answers, draft: Draft) -> Overrides:
    fields = answers.fields
    variables: dict[str, list[str]] = {"env": [*flags.env], "secret": []}
    for name, words in variables.items():
        try:
            words += shlex.split(fields.get(name, ""))
        except ValueError:
            draft.add_problem(name, "A quote is not closed.")
    for missing, value in answers.asked.items():
        if value:
            variables["secret" if missing.secret else "env"].append(f"{missing.name}={value}")
    return structs.replace(
        structs.replace(flags, cloud=None, region=None, zone=None) if fields.get("infra") else flags,
        workdir=None if (workdir := fields.get("workdir")) in ("", _NO_WORKDIR) else workdir,
        infra=fields.get("infra") or None,
        gpus=fields.get("gpus") or None,
        num_nodes=fields.get("nodes") or None,
        max_hourly_cost=split_hourly(fields.get("budget", ""))[0] or flags.max_hourly_cost,
        use_spot=_yes_or_no("spot", answers, draft),
        allow_from=tuple(fields.get("allow_from", "").replace(",", " ").split()),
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
        draft.add_problem("autostop", str(error))
        return None


def _timer_flags(timer: Autostop | None, own: Autostop | None) -> list[str]:
    if timer is None:
        return ["-i", "-1"]
    waits_otherwise = timer.wait_for != (own or Autostop()).wait_for
    return [
        "-i",
        f"{timer.idle_minutes:.0f}" if timer.idle_minutes % 1 == 0 else display.minutes(timer.idle_minutes),
        *(["--down"] if timer.down else ["--no-down"] * bool(own and own.down)),
        *["--wait-for", timer.wait_for] * waits_otherwise,
    ]


def _quote_path(path: str) -> str:
    return f"~/{shlex.quote(path[2:])}" if path.startswith("~/") else shlex.quote(path)


def _free_name(task_name: str | None, taken: Collection[str]) -> str | None:
    """Return a valid, unused cluster name for the task. An existing cluster is reused only if the user names it."""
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
