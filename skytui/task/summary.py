"""What `skytui validate -o json` says of a task. Keys may be added, never removed."""

from collections.abc import Collection
from typing import Any

from msgspec import structs

from skytui.model.resources import DEFAULT_DISK_GB, Resources
from skytui.model.task import GitWorkdir, Task
from skytui.task.secrets import HIDDEN, hide_url_secrets, is_worth_masking, replacer, secret_variables


def summarise(task: Task, from_flags: Collection[str] = ()) -> dict[str, Any]:
    """Show `secrets` only by name, and `envs` that look secret only if the task file itself holds their values."""
    given = secret_variables({name: value for name, value in task.envs.items() if name in from_flags}, {})
    secrets = secret_variables(given, task.secrets).items()
    hide = replacer(
        {text: f"${{{name}}}" for name, text in secrets if is_worth_masking(name, text, declared=name not in given)}
    )
    workdir: object = task.workdir and isinstance(task.workdir, str) and hide(task.workdir)
    if isinstance(task.workdir, GitWorkdir):
        git = structs.replace(task.workdir, url=hide_url_secrets(hide(task.workdir.url)))
        workdir = {key: value for key, value in structs.asdict(git).items() if value is not None}
    return {
        "name": task.name,
        "num_nodes": task.num_nodes,
        "envs": {name: HIDDEN if name in given else value and hide(value) for name, value in task.envs.items()},
        "secret_names": sorted(task.secrets),
        "setup": task.setup and hide(task.setup),
        "run": task.run and hide(task.run),
        "workdir": workdir,
        "file_mount_targets": sorted(map(hide, (*task.file_mounts, *task.buckets))),
        "ordered": task.ordered,
        "resources": [_summarise_resources(each) for each in task.resources],
    }


def _summarise_resources(resources: Resources) -> dict[str, Any]:
    accelerator = resources.accelerator
    return {
        "cloud": resources.cloud,
        "region": resources.region,
        "zone": resources.zone,
        "instance_type": resources.instance_type,
        "accelerators": accelerator and {accelerator.label: accelerator.count},
        "cpus": resources.cpus and str(resources.cpus),
        "memory": resources.memory and str(resources.memory),
        "use_spot": resources.use_spot,
        "disk_size": resources.disk_size or DEFAULT_DISK_GB,
        "ports": list(resources.ports) or None,
        "image_id": resources.image_id,
    }
