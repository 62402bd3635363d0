"""Keeps local volumes as folders outside every node's own, which nodes reach by a link."""

import asyncio
import os
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from core.agent.base.deletion import delete_tree
from core.provision.contract import Machine, Order, ProviderContext, Reporter
from skytui.model.errors import BadRequest, ProviderError, Scope
from skytui.model.volume import Volume, VolumeStatus


class FolderVolumes:
    def __init__(self, context: ProviderContext) -> None:
        self._home = context.home

    async def create_volume(self, volume: Volume, reporter: Reporter) -> Volume:
        folder = self._folder(volume)
        if not volume.use_existing:
            try:
                folder.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise ProviderError(f"Cannot make {folder}: {error.strerror}.") from error
        elif not os.path.isdir(folder):
            raise BadRequest(f"{folder} is not a folder.", fix="Make it, or correct config.host_path.")
        elif folder.resolve().is_relative_to(self._home.root):
            raise BadRequest(f"{folder} is in skytui's home, where it may be deleted.", fix="Move it elsewhere.")
        return replace(volume, provider_id=str(folder), shared=True)

    async def refresh_volume(self, volume: Volume) -> Volume:
        if os.path.isdir(self._folder(volume)):
            return replace(volume, status=VolumeStatus.READY, reason="")
        return replace(volume, status=VolumeStatus.NOT_READY, reason=f"the folder {self._folder(volume)} is missing")

    async def delete_volume(self, volume: Volume) -> None:
        if left := await asyncio.to_thread(delete_tree, str(self._home.local_volumes / volume.id), set()):
            raise ProviderError(f"Cannot delete {left[0]}.", fix="Unmount or remove it yourself.")

    async def mount_volumes(self, order: Order, machines: Sequence[Machine], reporter: Reporter) -> None:
        for attachment in order.volumes:
            assert attachment.volume
            folder = self._folder(attachment.volume)
            if not os.path.isdir(folder):  # Making it again would hide a disk that is not plugged in.
                raise BadRequest(f"The folder {folder} of volume {attachment.volume.name} is missing.")
            for machine in machines:
                try:
                    source = folder / (attachment.mount.sub_path or "")
                    _link(self._home.local_nodes / machine.id, attachment.path, source)
                except OSError as error:
                    message = f"Cannot mount a volume at {attachment.path}: {error.strerror}."
                    raise BadRequest(message, fix="Use another path.", scope=Scope.PROVIDER) from error

    def _folder(self, volume: Volume) -> Path:
        return Path(volume.config["host_path"]) if volume.use_existing else self._home.local_volumes / volume.id


def _link(node_home: Path, path: str, source: Path) -> None:
    link = node_home / path.removeprefix("~/")
    if not link.parent.resolve().is_relative_to(node_home.resolve()):
        raise BadRequest(f"On local, the volume at {path} cannot be inside another.", fix="Put them side by side.")
    if link.is_relative_to(node_home / "sky_workdir"):
        raise BadRequest(f"On local, a sync could replace the volume at {path}.", fix="Use a path beside the workdir.")
    source.mkdir(parents=True, exist_ok=True)
    link.parent.mkdir(parents=True, exist_ok=True)
    if link.is_symlink():
        link.unlink()
    link.symlink_to(source)
