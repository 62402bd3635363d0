"""The `aws` section of config.yaml."""

from fnmatch import fnmatchcase

from msgspec import Struct

# One value, or values by patterns of clusters' names, as a map or a list of maps. The first match counts.
PerCluster = str | dict[str, str] | tuple[dict[str, str], ...] | None


class AwsSettings(Struct, frozen=True, kw_only=True):
    profile: str | None = None
    """The profile to use. It wins over AWS_PROFILE and over keys in variables."""
    endpoint: str | None = None
    """The URL of every AWS service, in place of Amazon's. Default: `AWS_ENDPOINT_URL`."""
    metadata_endpoint: str = "http://169.254.169.254"
    """Where a spot instance with `preemption` hooks asks for its interruption notice."""
    vpc_name: str | None = None
    """The Name tag of the VPC to use. Regions without it are skipped. Default: the default VPC."""
    vpc_names: tuple[str, ...] | None = None
    """The Name tags of several VPCs, in order of preference."""
    subnet_names: tuple[str, ...] | None = None
    """The Name tags of the subnets that launches may use. Default: any."""
    security_group_name: PerCluster = None
    """A security group of yours, used unchanged, or a list of `PATTERN: group` by cluster name. Default: one for each
    cluster."""
    use_internal_ips: bool = False
    """Give nodes no public address, and reach them at their private one."""
    ssh_proxy_command: str | dict[str, str] | None = None
    """An SSH ProxyCommand for reaching nodes, or a map of region to command, which rules out other regions."""
    ssh_user: str = "ubuntu"
    """The user that is made on nodes, and that jobs run as."""
    labels: dict[str, str] = {}
    """Tags for everything that is made, under the task's `labels`."""
    disk_encrypted: bool = True
    """Encrypt disks and volumes. With `false`, the account's default applies."""
    remote_identity: PerCluster = None
    """The instance profile for nodes, or a list of `PATTERN: profile` by cluster name."""


def by_pattern(setting: PerCluster) -> list[tuple[str, str]]:
    if isinstance(setting, str):
        return [("*", setting)]
    maps = (setting,) if isinstance(setting, dict) else setting or ()
    return [rule for rules in maps for rule in rules.items()]


def for_cluster(setting: PerCluster, cluster: str) -> str | None:
    return next((value for pattern, value in by_pattern(setting) if fnmatchcase(cluster, pattern)), None)
