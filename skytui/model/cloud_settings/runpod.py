"""The `runpod` section of the configuration."""

from typing import Annotated

from msgspec import Meta, Struct


class RunPodSettings(Struct, frozen=True, kw_only=True):
    endpoint: str = "https://api.runpod.io/v2"
    """The address of RunPod's REST API v2."""
    image: str = "runpod/base:1.0.2-ubuntu2404"  # In the one for 22.04, `pip` and `python3` are different Pythons.
    """The image of pods whose task has no `image_id`."""
    min_cuda_version: Annotated[float, Meta(ge=0, lt=100)] = 13.0  # PyPI's torch needs it.
    """The CUDA version that a host's driver must run, unless the image's name has one. 0 takes any host."""
    node_key_file: str | None = None
    """A file with a second API key, which nodes that have a timer are given so that they can end themselves."""
