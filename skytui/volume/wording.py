"""Describes volumes in words, for the commands, the app and the engine."""

from collections.abc import Sequence

from skytui.model.cluster import Cluster
from skytui.model.volume import Volume, VolumeSpec


def size(volume: VolumeSpec) -> str:
    gigabytes = volume.size_gb
    if not gigabytes:
        return ""
    if gigabytes < 1:
        return f"{gigabytes * 1024:.4g}Mi"
    return f"{gigabytes / 1024:g}Ti" if gigabytes % 512 == 0 and gigabytes > 512 else f"{round(gigabytes, 1):.10g}Gi"


def summary(volume: VolumeSpec) -> str:
    return f"{volume.name} ({' '.join(filter(None, (size(volume), volume.type)))} on {volume.infra})"


def why_undeletable(volume: Volume) -> str:
    if not volume.used_by:
        return ""
    which = "it" if len(volume.used_by) == 1 else "them"
    return (
        f"Volume {volume.name} is in use by {', '.join(volume.used_by)}. Tear {which} down first; a stop is not enough."
    )


def what_stays(clusters: Sequence[Cluster]) -> str:
    """Return a sentence on the volumes that a teardown keeps, with a leading space."""
    names = dict.fromkeys(mount.name for cluster in clusters for mount in cluster.volumes.values() if mount.name)
    return f" Volumes are kept: {', '.join(names)}." if names else ""


def consequence(volumes: Sequence[Volume]) -> str:
    ours = ", ".join(volume.name for volume in volumes if not volume.use_existing)
    theirs = ", ".join(volume.name for volume in volumes if volume.use_existing)
    sentences = [
        ours and f"All files in {ours} will be deleted for good.",
        theirs and f"skytui did not create {theirs}, and will only forget the name: no file there is touched.",
    ]
    return " ".join(filter(None, sentences))
