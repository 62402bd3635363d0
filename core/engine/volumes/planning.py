"""Decides whether a task may mount its volumes, and where it then has to run."""

import posixpath
from collections.abc import Mapping

from msgspec.structs import replace

from core.engine.context import EngineContext
from core.engine.volumes import access
from core.provision.contract import Attachment
from skytui.model.cluster import Cluster
from skytui.model.errors import BadInput, NothingFits, WrongState
from skytui.model.offer import RuledOut
from skytui.model.requests import Caller, LaunchRequest
from skytui.model.resources import Resources
from skytui.model.task import Task, VolumeMount
from skytui.model.volume import SHARED_ACCESS_MODES, VOLUME_TYPES, Volume, VolumeStatus
from skytui.task.infra import LOCATION, format_infra


def check(engine: EngineContext, request: LaunchRequest) -> list[Volume]:
    """Return the volumes that the launch would have, or raise if it may not mount them."""
    task, cluster = request.task, engine.clusters.named(request.cluster or "")
    if cluster:
        _require_mounted(cluster, task)
        return _named(engine, cluster.volumes)
    volumes = _named(engine, task.volumes)
    for path, mount in task.volumes.items():
        _check_mount(engine, path, mount, task.num_nodes)
    for volume in volumes:
        _require_available(volume, task.num_nodes)
    return volumes


def pin(engine: EngineContext, request: LaunchRequest) -> tuple[dict[int, Resources], list[RuledOut]]:
    """Return the task's alternatives by index, each confined to where its volumes are, and those that lie elsewhere."""
    volumes, pinned, ruled_out = check(engine, request), {}, []
    for index, asked in enumerate(request.task.resources):
        wanted = asked
        for volume in volumes:
            place = {field: value for field in LOCATION if (value := getattr(volume, field))}
            if any((getattr(wanted, field) or value).lower() != value.lower() for field, value in place.items()):
                where = ", and ".join(f"volume {each.name} is on {each.infra}" for each in volumes)
                reason = f"a task runs with its volumes: {where}"
                ruled_out.append(RuledOut(infra=format_infra(asked) or "*", reason=reason))
                break
            wanted = replace(wanted, **place)
        else:
            pinned[index] = wanted
    return pinned, ruled_out


async def attachments(engine: EngineContext, cluster: Cluster, account: str, caller: Caller) -> tuple[Attachment, ...]:
    """Return an order's attachments. Each volume is refreshed first, so that no machine is rented for a lost one."""
    volumes = {
        volume.name: await access.refresh(engine, volume.id, caller) for volume in _named(engine, cluster.volumes)
    }
    for volume in volumes.values():
        if (its := engine.volumes.states[volume.id].access.account) != account:
            message = f"Volume {volume.name} is in {its}, and your {volume.cloud} credentials are those of {account}."
            raise WrongState(message, fix="Switch to the volume's account.")
        if volume.status is VolumeStatus.NOT_READY:
            raise WrongState(f"Volume {volume.name} is not ready: {volume.reason.removesuffix('.')}.")
    return tuple(
        Attachment(path=path, mount=mount, volume=volumes.get(mount.name or ""))
        for path, mount in cluster.volumes.items()
    )


def _named(engine: EngineContext, mounts: Mapping[str, VolumeMount]) -> list[Volume]:
    return [engine.volumes.find(name) for name in dict.fromkeys(mount.name for mount in mounts.values()) if name]


def _require_mounted(cluster: Cluster, task: Task) -> None:
    for path, mount in task.volumes.items():
        if (mounted := cluster.volumes.get(path)) != mount:
            has = f"mounts {mounted.name or 'a volume'} differently" if mounted else "has no volume"
            has = f"has the volume {mounted.name}" if mounted and mounted.name not in (None, mount.name) else has
            raise NothingFits(
                f"Cluster {cluster.name} {has} at {path}, and a cluster's volumes are fixed at its first launch.",
                fix=f"Use another cluster's name, or first run `skytui down {cluster.name}`.",
            )


def _check_mount(engine: EngineContext, path: str, mount: VolumeMount, num_nodes: int) -> None:
    if posixpath.normpath(path) in ("/", "//", "~", ".") or ".." in path.split("/"):
        raise BadInput(f"A volume cannot be mounted at {path}.", fix="Give it a folder of its own, without '..'.")
    if mount.sub_path and (mount.sub_path.startswith("/") or ".." in mount.sub_path.split("/")):
        raise BadInput(f"The sub_path at {path} leads out of its volume.", fix="Give a relative path, without '..'.")
    if mount.name:
        volume = engine.volumes.find(mount.name)
        if volume.name != mount.name:
            raise BadInput(f"{mount.name} is a volume's id.", fix=f"Use its name, {volume.name}.")
        if mount.mode == "ro" and not VOLUME_TYPES[volume.type].mounts_read_only:
            raise BadInput(f"A {volume.type} cannot be mounted read-only.", fix=f"Remove `mode` at {path}.")
    elif mount.size and num_nodes > 1 and mount.config.get("access_mode") not in SHARED_ACCESS_MODES:
        raise BadInput(
            f"Only one node can mount the volume at {path}, and the task has {num_nodes}.",
            fix="Give it `config: {access_mode: ReadWriteMany}`.",
        )


def _require_available(volume: Volume, num_nodes: int) -> None:
    if volume.status is VolumeStatus.CREATING:
        raise WrongState(f"Volume {volume.name} is still being created.", fix="Wait until it is READY.")
    if volume.status is VolumeStatus.DELETING:
        raise WrongState(f"Volume {volume.name} is being deleted.")
    if not volume.shared and num_nodes > 1:
        raise BadInput(
            f"Only one node can mount volume {volume.name}, and the task has {num_nodes}.",
            fix="Use one node, or a volume that can be shared, such as a ReadWriteMany claim.",
        )
    if not volume.shared and volume.used_by:
        raise WrongState(
            f"Only one node can mount volume {volume.name}, and cluster {volume.used_by[0]} has it.",
            fix=f"Launch on that cluster, or first run `skytui down {volume.used_by[0]}`.",
        )
