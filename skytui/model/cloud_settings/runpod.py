"""The `runpod` section of the configuration."""

from typing import Annotated

from msgspec import Meta, Struct


class RunPodSettings(Struct, frozen=True, kw_only=True):
    endpoint: str = "https://api.runpod.io/v2"
    image: str = "runpod/base:1.0.2-ubuntu2404"  # In the one for 22.04, `pip` and `python3` are different Pythons.
    min_cuda_version: Annotated[float, Meta(ge=0, lt=100)] = 13.0  # PyPI's torch needs it.
    node_key_file: str | None = None
