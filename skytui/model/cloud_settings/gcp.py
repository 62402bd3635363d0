"""The `gcp` section of the configuration."""

from msgspec import Struct


class GcpSettings(Struct, frozen=True, kw_only=True):
    project_id: str | None = None
    """The project to use. Default: see Set-up."""
    vpc_name: str | None = None
    """The VPC to use, or `HOST_PROJECT/NAME` for a Shared VPC. Regions without a subnet of it are skipped.
    Default: `default`."""
    subnet_names: tuple[str, ...] | str = ()
    """The subnets that launches may use, in order of preference. Default: any."""
    use_internal_ips: bool = False
    """Give nodes no public address, and reach them at their private one."""
    force_enable_external_ips: bool = False
    """Give nodes a public address for outgoing traffic, even with `use_internal_ips`."""
    ssh_proxy_command: str | dict[str, str] | None = None
    """An SSH ProxyCommand for reaching nodes, or a map of region to command, which rules out other regions."""
    enable_gvnic: bool = False
    """Use the gVNIC network card, which is faster and needs an image that supports it."""
    labels: dict[str, str] = {}
    """Labels for machines and disks, under the task's `labels`."""
    remote_identity: str | None = None
    """The service account for nodes, by name or email."""
    hard_budgets: bool = False
    """Have GCP stop machines 15 minutes after their budget's end, which then cannot be extended while they run."""
    metadata_endpoint: str = "http://metadata.google.internal"
    """The URL of the metadata server, which a node tells that its timer has fired."""
    endpoint: str = "https://compute.googleapis.com"
    """The URL of the Compute Engine API."""
    oslogin_endpoint: str = "https://oslogin.googleapis.com"
    """The URL of the OS Login API."""
    token_endpoint: str | None = None
    """The URL at which credentials are exchanged for a token. Default: Google's."""
