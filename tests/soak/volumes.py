"""The soak's volumes: one for each provider whose volumes the test bed can mount without a loop device."""

from skytui.model.volume import VolumeSpec

_PLACES = {
    "local": {"type": "local-folder"},
    "lambda": {"type": "lambda-filesystem", "region": "us-east-1"},
    "nebius": {"type": "nebius-filesystem", "region": "eu-north1", "size_gb": 10},
    "runpod": {"type": "runpod-network-volume", "zone": "EU-RO-1", "size_gb": 10},
}
SPECS = {cloud: VolumeSpec(name=f"data-{cloud}", cloud=cloud, **place) for cloud, place in _PLACES.items()}


def at_providers(sky):
    """The cloud of each volume that really exists."""
    holdings = {
        "lambda": lambda bed: bed.account.filesystems,
        "nebius": lambda bed: bed.store.of("computefilesystem"),
        "runpod": lambda bed: bed.account.volumes,
    }
    rented = [cloud for cloud, bed in sky.beds.items() if cloud in holdings for _ in list(holdings[cloud](bed))]
    return sorted([*rented, *("local" for _ in sky.box.home.local_volumes.glob("[!.]*"))])
