"""The `lambda` section of the configuration."""

from msgspec import Struct


class LambdaSettings(Struct, frozen=True, kw_only=True):
    endpoint: str = "https://cloud.lambda.ai/api/v1"
    """The address of Lambda's API."""
    request_interval: float = 1  # This and the next are Lambda's published limits.
    """Seconds between any two calls to Lambda."""
    launch_interval: float = 12
    """Seconds between two launches on Lambda, each of one node."""
    node_key_file: str | None = None
    """A file with a second API key, which nodes that have a timer are given so that they can end themselves."""
