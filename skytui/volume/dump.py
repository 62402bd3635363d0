"""Writes a volume as the YAML that would make it again."""

from skytui.model.volume import VolumeSpec
from skytui.task.dump import write_yaml
from skytui.task.quantities import exact


def volume_yaml(volume: VolumeSpec) -> str:
    data = {
        "name": volume.name,
        "type": volume.type,
        "infra": volume.infra,
        "size": volume.size_gb and not volume.use_existing and f"{exact(volume.size_gb)}Gi",
        "use_existing": volume.use_existing,
        "labels": volume.labels,
        "config": volume.config,
    }
    return write_yaml({key: value for key, value in data.items() if value})
