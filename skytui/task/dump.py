"""A task as the YAML that loads back to it. It hides nothing: `redact` the task first to show it."""

from collections.abc import Sequence
from typing import Any

from msgspec import NODEFAULT, Struct, structs

from skytui.model.resources import Accelerator, Amount, Resources
from skytui.model.task import Task, TaskGroup
from skytui.task.infra import LOCATION, format_infra
from skytui.task.quantities import exact
from skytui.task.substitution import ALREADY_EXPANDED, names_in
from skytui.task.yaml_writer import write_yaml

_ORDER = (
    *("name", "num_nodes", "resources", "workdir", "file_mounts", "volumes", "envs", "secrets", "managed_secrets"),
    *("service", "pool", "config", "inputs", "outputs", "api_server_access", "event_callback", "setup", "run"),
    ALREADY_EXPANDED,
)


def to_yaml(task: Task) -> str:
    document = _data(structs.replace(task, resources=Task().resources))
    blocks = {
        "resources": _alternatives(task),
        "file_mounts": task.file_mounts | document.get("buckets", {}),
        "config": task.config | ({"hooks": document["hooks"]} if task.hooks else {}),
        "managed_secrets": [
            each.name if each.mount_path is None else {each.name: {"mount_path": each.mount_path}}
            for each in task.managed_secrets
        ],
        ALREADY_EXPANDED: _already_expanded(task),
    }
    document |= {key: block for key, block in blocks.items() if block}
    return write_yaml({key: document[key] for key in _ORDER if key in document} or {"num_nodes": 1})


def pipeline_yaml(tasks: Sequence[Task], name: str | None) -> str:
    if len(tasks) == 1:
        return to_yaml(structs.replace(tasks[0], name=name or tasks[0].name))
    return file_yaml(tasks, TaskGroup(name=name))


def file_yaml(tasks: Sequence[Task], group: TaskGroup | None) -> str:
    header = [write_yaml(_data(group) or {"execution": "serial"})] if group else []
    return "---\n".join([*header, *map(to_yaml, tasks)])


def _already_expanded(task: Task) -> list[str]:
    """Return the variables whose `$NAME` is plain text by now, as when another variable's value held it."""
    names = names_in(repr((task.workdir, task.file_mounts, task.buckets, task.volumes, task.service)))
    return [name for name, value in (task.envs | task.secrets).items() if name in names and value is not None]


def _data(value: Any) -> Any:
    """Plain data, without the fields that have their defaults."""
    if isinstance(value, Amount):
        return _amount(value)
    if isinstance(value, Struct):
        return {
            field.name: _data(getattr(value, field.name))
            for field in structs.fields(value)
            if getattr(value, field.name) != _default(field)
        }
    if isinstance(value, dict):
        return {key: _data(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [_data(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 1e15 else value


def _default(field: structs.FieldInfo) -> object:
    return field.default if field.default_factory is NODEFAULT else field.default_factory()


def _alternatives(task: Task) -> dict[str, Any]:
    blocks = [_resources(each) for each in task.resources]
    if len(blocks) == 1 and not task.ordered:
        return blocks[0]
    shared = {key: value for key, value in blocks[0].items() if all(block.get(key) == value for block in blocks)}
    own = [{key: value for key, value in block.items() if key not in shared} for block in blocks]
    return shared | {"ordered" if task.ordered else "any_of": own}


def _resources(resources: Resources) -> dict[str, Any]:
    accelerator, autostop = resources.accelerator, resources.autostop
    first = {"infra": format_infra(resources), "accelerators": accelerator and _accelerator(accelerator)}
    rest = _data(resources)
    if autostop:
        rest["autostop"] = {"idle_minutes": _data(autostop.idle_minutes)} | rest["autostop"]
    elif resources.autostop_off:
        rest["autostop"] = False
    derived = (*LOCATION, "accelerator", "autostop_off")
    return {key: value for key, value in (first | rest).items() if value is not None and key not in derived}


def _accelerator(accelerator: Accelerator) -> str:
    memory = accelerator.memory_gb
    size = memory and f"{exact(memory.value)}GB{'+' if memory.at_least else ''}"
    return ":".join(part for part in (accelerator.vendor, accelerator.name or size, exact(accelerator.count)) if part)


def _amount(amount: Amount) -> object:
    suffix = "x" if amount.per_cpu else "+" if amount.at_least else ""
    return exact(amount.value) + suffix if suffix else _data(amount.value)
