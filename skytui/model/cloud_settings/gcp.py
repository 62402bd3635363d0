"""The `gcp` section of the configuration."""

from msgspec import Struct


class GcpSettings(Struct, frozen=True, kw_only=True):
    project_id: str | None = None
    vpc_name: str | None = None  # NAME, or HOST_PROJECT/NAME for a Shared VPC.
    subnet_names: tuple[str, ...] | str = ()
    use_internal_ips: bool = False
    force_enable_external_ips: bool = False
    ssh_proxy_command: str | dict[str, str] | None = None  # One, or one for each region.
    enable_gvnic: bool = False
    labels: dict[str, str] = {}
    remote_identity: str | None = None
    hard_budgets: bool = False
    metadata_endpoint: str = "http://metadata.google.internal"
    endpoint: str = "https://compute.googleapis.com"
    oslogin_endpoint: str = "https://oslogin.googleapis.com"
    token_endpoint: str | None = None
