"""The launch form's fields for a managed job, as a request and as flags."""

from collections.abc import Callable, Mapping

from msgspec import structs

from skytui import display
from skytui.model.errors import BadInput, Problem
from skytui.model.managed import ManagedRequest
from skytui.model.requests import LaunchRequest
from skytui.model.resources import Budget
from skytui.reader.fields import parse_typed
from skytui.task.document import parse_name
from skytui.task.load import Loaded, managed_request, read_priority
from tui.launch.draft import Answers, Draft, Source
from tui.launch.field_values import output_words, read_outputs

ONLY_MANAGED = ("pool", "count", "priority")
ONLY_PLAIN = ("autostop",)


def prepare_managed(
    loaded: Loaded | None, source: Source, answers: Answers, budget: Budget | None, draft: Draft
) -> list[str]:
    """Fill in the draft's managed request, and return the flags of the equivalent command."""
    name = answers.fields.get("cluster")
    outputs, output_dir = read_outputs(answers.fields, draft)
    request = _read(answers.fields, source.earlier, draft.add_problem)
    request = structs.replace(request, outputs=outputs, output_dir=output_dir)
    if name:
        try:
            parse_typed(name, parse_name)
        except BadInput as error:
            draft.add_problem("cluster", str(error))
    if loaded:
        task = loaded.tasks[0]
        try:
            own = managed_request(loaded)
        except BadInput as error:
            draft.file_problems.append(Problem(message=error.message, suggestion=error.fix))
        else:
            draft.defaults["cluster"] = own.name or task.name or "none"
            draft.defaults["priority"] = f"{max(each.priority for each in task.resources)} (higher starts sooner)"
            if not (draft.field_problems or draft.file_problems):
                tasks = (structs.replace(task, name=name),) if name and len(own.tasks) == 1 else own.tasks
                draft.request = LaunchRequest(task=tasks[0])
                draft.managed = structs.replace(
                    request,
                    tasks=tasks,
                    name=name or own.name,
                    budget=budget,
                    task_file=own.task_file,
                    origin=own.origin,
                )
    return [*(["-n", name] if name else []), *_words(request), *output_words("--output", outputs, output_dir)]


def _read(
    fields: Mapping[str, str], earlier: ManagedRequest | None, add_problem: Callable[[str, str], None]
) -> ManagedRequest:
    """Return a request without tasks. Values that have no field come from the job that is being run again."""
    request = structs.replace(earlier or ManagedRequest(tasks=()), tasks=(), pool=fields.get("pool") or None)
    count = fields.get("count") or "1"
    if count.isdecimal() and len(count) < 9 and int(count):
        request = structs.replace(request, num_jobs=int(count))
    else:
        add_problem("count", "Give a whole number above zero.")
    try:
        request = structs.replace(request, priority=read_priority(fields.get("priority")))
    except BadInput as error:
        add_problem("priority", str(error))
    return request


def _words(request: ManagedRequest) -> list[str]:
    pairs = [
        ("-p", request.pool),
        ("--num-jobs", request.num_jobs > 1 and str(request.num_jobs)),
        ("--priority", request.priority is not None and str(request.priority)),
        ("--keep-failed", request.keep_failed_minutes and display.minutes(request.keep_failed_minutes)),
    ]
    return [word for flag, value in pairs if value for word in (flag, str(value))]
