"""The effective configuration, and the user's own SSH hosts.

config.yaml is validated against `Settings`, so a new field here is a new setting. Numbers are never negative.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from skytui.model.cloud_settings.aws import AwsSettings
from skytui.model.cloud_settings.buckets import AzureSettings, BucketSettings, OciSettings
from skytui.model.cloud_settings.gcp import GcpSettings
from skytui.model.cloud_settings.kubernetes import KubernetesSettings
from skytui.model.cloud_settings.lambda_cloud import LambdaSettings
from skytui.model.cloud_settings.nebius import NebiusSettings
from skytui.model.cloud_settings.runpod import RunPodSettings
from skytui.model.workspace import DEFAULT

Timeout = Annotated[float, Meta(gt=0)]


class ProvisionSettings(Struct, frozen=True, kw_only=True):
    ssh_timeout: Timeout = 10  # Seconds for one attempt to connect.
    ssh_wait_timeout: Timeout = 600  # Seconds for all attempts, while a cluster is launched or started.
    api_timeout: Timeout = 30  # Seconds for one call to a provider.
    plan_timeout: Timeout = 10  # Seconds that a plan waits for a provider while others have offers.
    provider_timeout: Timeout = 900  # Seconds for a provider to create, stop, start or end machines.
    settle_time: float = 120  # Seconds for which a provider's listing may lack a new machine.
    watch_interval: Timeout = 15  # Seconds between listings of a region that has clusters.
    dead_end_time: float = 600  # Seconds for which later launches try last what had no capacity or quota.
    agent_timeout: Timeout = 1800  # Seconds for which a rented machine's idle timer waits for an agent.
    git_timeout: Timeout = 600  # Seconds for fetching a git workdir.
    reconnect_timeout: Timeout = 60  # Seconds that other operations wait for a node that has stopped answering.
    check_timeout: Timeout = 60  # Seconds that a rented machine's GPUs and peers get to answer its check.
    bad_nodes: Literal["fail", "warn"] = "fail"
    pip_url: str = "https://bootstrap.pypa.io/pip/pip.pyz"
    uv_url: str = "https://github.com/astral-sh/uv/releases/latest/download/uv-{arch}-unknown-linux-gnu.tar.gz"
    conda_url: str = "https://github.com/conda-forge/miniforge/releases/latest/download/Miniforge3-Linux-{arch}.sh"


class SshSettings(Struct, frozen=True, kw_only=True):
    allowed_node_pools: tuple[str, ...] | None = None


class PortSettings(Struct, frozen=True, kw_only=True):
    allow_from: tuple[str, ...] = ()  # CIDR blocks.


class DockerSettings(Struct, frozen=True, kw_only=True):
    run_options: tuple[str, ...] = ()
    pull_timeout: Timeout = 3600  # Seconds for pulling an image and starting its container.


class EngineSettings(Struct, frozen=True, kw_only=True):
    idle_timeout: Timeout = 600  # Seconds after the last client, operation, job or timer.
    may_enforce: bool = False
    always_on: bool = False


class RemoteSettings(Struct, frozen=True, kw_only=True):
    host: str | None = None
    command: str | None = None
    timeout: Timeout = 15


class JobSettings(Struct, frozen=True, kw_only=True):
    cancel_grace: float = 10  # Seconds between SIGTERM and SIGKILL.
    max_launching: Annotated[int, Meta(ge=1)] = 8
    max_running: Annotated[int, Meta(ge=1)] = 100
    capacity_timeout: Timeout = 86400
    unreachable_timeout: Timeout = 7200
    watch_interval: Timeout = 2
    idle_minutes: float = 10
    worker_idle_minutes: float = 30
    callback_timeout: Timeout = 60
    download_grace: float = 60  # Seconds that a stop, or a budget's end, waits for outputs that are being downloaded.
    keep_hours: float = 12  # How long machines that cannot stop stay up for results that are only on them.


class BudgetSettings(Struct, frozen=True, kw_only=True):
    max_hourly_cost: float | None = None  # USD.


class AppSettings(Struct, frozen=True, kw_only=True):
    theme: str = "dark"
    keys: dict[str, str] = {}  # Action id: keys, separated by commas.
    read_only: bool = False
    bell: bool = True
    idle_gpu_minutes: float = 15


class Settings(Struct, frozen=True, kw_only=True):
    active_workspace: str = DEFAULT
    allowed_clouds: tuple[str, ...] | None = None
    provision: ProvisionSettings = ProvisionSettings()
    ssh: SshSettings = SshSettings()
    ports: PortSettings = PortSettings()
    kubernetes: KubernetesSettings = KubernetesSettings()
    aws: AwsSettings = AwsSettings()
    lambda_cloud: LambdaSettings = field(default=LambdaSettings(), name="lambda")
    runpod: RunPodSettings = RunPodSettings()
    docker: DockerSettings = DockerSettings()
    gcp: GcpSettings = GcpSettings()
    nebius: NebiusSettings = NebiusSettings()
    azure: AzureSettings = AzureSettings()
    oci: OciSettings = OciSettings()
    buckets: BucketSettings = BucketSettings()
    engine: EngineSettings = EngineSettings()
    remote: RemoteSettings = RemoteSettings()
    jobs: JobSettings = JobSettings()
    budget: BudgetSettings = BudgetSettings()
    app: AppSettings = AppSettings()


class PoolHost(Struct, frozen=True, kw_only=True):
    """A host of ssh_node_pools.yaml. Its sudo password is never read."""

    address: str  # Or an ssh_config alias.
    user: str | None = None  # The host's own, which wins over an alias's.
    identity_file: str | None = None
    pool_user: str | None = None  # The pool's, which an alias's wins over.
    pool_identity_file: str | None = None
    price_per_hour: float = 0.0
    internal_ip: str = ""  # The address at which its peers reach it.
    local_dir: str = ""  # A folder on its own disk, for what a home on the network cannot serve.
    sudo: bool = False  # A mount's target that the user cannot write may be linked with passwordless sudo.
