"""Puts a cluster's claims into its pods. The home is known only once a pod runs, so paths in it are links."""

from collections.abc import Sequence

from core.provision.base import node_scripts
from core.provision.contract import Attachment, Machine, Order, ProviderContext
from core.provision.kubernetes.claims import ephemeral_names
from core.provision.kubernetes.place import Place
from core.remote.concurrency import each
from core.remote.kube.api import Json
from skytui.model.errors import BadRequest, NodeError, Scope

_OUTSIDE_HOME = "/skytui-volumes"
_LINK = """\
mkdir -p -- "$(dirname -- "$path")" || exit
if [ -L "$path" ]; then rm -- "$path"; elif [ -e "$path" ]; then rmdir -- "$path"; fi || exit
ln -s -- "$target" "$path"
"""


def require_mountable(place: Place, order: Order) -> None:
    for attachment in order.volumes:
        config = attachment.volume.config if attachment.volume else attachment.mount.config
        if (its := config.get("namespace") or place.namespace) != place.namespace:
            raise BadRequest(
                f"The volume at {attachment.path} is in namespace {its}, and the pods would be in {place.namespace}.",
                fix=f"Set kubernetes.namespace to {its}.",
                scope=Scope.REGION,
            )


def in_pod(order: Order) -> tuple[list[Json], list[Json]]:
    """A pod's volumes, and its container's mounts. A claim that is mounted twice is still one volume."""
    ephemeral = ephemeral_names(order)
    names: dict[str, str] = {}
    mounts = []
    for index, attachment in enumerate(order.volumes):
        volume, mount = attachment.volume, attachment.mount
        name = names.setdefault(volume.provider_id if volume else ephemeral[index], f"volume-{index}")
        read_only = mount.mode == "ro" or (volume or mount).config.get("access_mode") == "ReadOnlyMany"
        where = {"mountPath": _mount_point(index, attachment), "subPath": mount.sub_path or ""}
        mounts.append({"name": name, "readOnly": read_only, **where})
    return [{"name": name, "persistentVolumeClaim": {"claimName": claim}} for claim, name in names.items()], mounts


async def link_into_homes(context: ProviderContext, order: Order, machines: Sequence[Machine]) -> None:
    links = [
        {"target": _mount_point(index, attachment), "path": attachment.path.removeprefix("~/").rstrip("/")}
        for index, attachment in enumerate(order.volumes)
        if not attachment.path.startswith("/")
    ]

    async def link(machine: Machine) -> None:
        for variables in links:
            if (done := await node_scripts.run(context, machine, _LINK, variables)).code != 0:
                message = f"Cannot put a volume into the home of pod {machine.id}: {done.complaint}."
                raise NodeError(message, fix="Mount it at a path that the image does not use.")

    await each(map(link, machines))


def _mount_point(index: int, attachment: Attachment) -> str:
    return attachment.path if attachment.path.startswith("/") else f"{_OUTSIDE_HOME}/{index}"
