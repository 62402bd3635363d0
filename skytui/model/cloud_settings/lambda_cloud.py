"""The `lambda` section of the configuration."""

from msgspec import Struct


class LambdaSettings(Struct, frozen=True, kw_only=True):
    endpoint: str = "https://cloud.lambda.ai/api/v1"
    request_interval: float = 1  # Seconds. These two are Lambda's published limits.
    launch_interval: float = 12
    node_key_file: str | None = None
