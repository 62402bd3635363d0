"""The clouds' price lists, as the price browser and `gpus list` show them."""

from msgspec import Struct

from skytui import display

PRICED_CLOUDS = ("aws", "gcp", "lambda", "runpod", "nebius")


class GpuPrice(Struct, frozen=True, kw_only=True):
    """One instance type in one region, at the prices of its cheapest zone. It says nothing about stock."""

    gpu: str
    count: float
    gpu_memory_gb: float | None = None  # Of each.
    vendor: str = "nvidia"
    cloud: str
    region: str
    instance_type: str
    cpus: float
    memory_gb: float
    price: float | None = None  # USD per hour for the whole machine. None is unknown.
    spot_price: float | None = None


class Prices(Struct, frozen=True, kw_only=True):
    """The state of one cloud's list."""

    cloud: str
    as_of: float | None = None  # When the list in use was fetched. None: there is none.
    loading: bool = False
    received: int = 0  # Bytes of the download so far,
    total: int | None = None  # and in all, if the server says.
    error: str = ""  # Why the last try failed. An older list may still serve.
    fix: str = ""
    gpus: tuple[GpuPrice, ...] | None = None  # None: as sent before, or none yet.

    @property
    def progress(self) -> str:
        return f"{min(self.received / self.total, 1):.0%}" if self.total else display.size(self.received)
