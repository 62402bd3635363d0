"""What each setting means, for the app's Config screen. The docs have the same words."""

MEANINGS = {
    "active_workspace": "The workspace that launches and lists use",
    "allowed_clouds": "The clouds that launches may use. `local`, when named, is always allowed",
    "ssh.allowed_node_pools": "The pools that launches may use",
    "kubernetes.allowed_contexts": "The contexts that launches may use, in order of preference, or `all`",
    "kubernetes.namespace": "The namespace for pods and claims",
    "kubernetes.image": "The image of tasks that name none",
    "kubernetes.autoscaler": "What adds nodes on demand: `gke`, `karpenter`, `coreweave`, `nebius` or `generic`",
    "kubernetes.provision_timeout": (
        "Seconds that pods wait for room before the next offer is tried. -1 waits for ever"
    ),
    "kubernetes.ports": "The Service that `ports` get: `loadbalancer`, `nodeport`, `clusterip` or `podip`",
    "kubernetes.pod_config": "Part of a pod's manifest, which is merged into skytui's",
    "kubernetes.custom_metadata.labels": "Labels for everything that is made",
    "kubernetes.custom_metadata.annotations": "Annotations for everything that is made",
    "kubernetes.context_configs": "A map of context to any of these settings, for that context alone",
    "aws.profile": "The profile to use. It wins over AWS_PROFILE and over keys in variables",
    "aws.vpc_name": "The Name tag of the VPC to use. Regions without it are passed over",
    "aws.vpc_names": "The Name tags of several VPCs, in order of preference",
    "aws.subnet_names": "The Name tags of the subnets that launches may use",
    "aws.security_group_name": (
        "A security group of yours, used unchanged, or a list of `PATTERN: group` by cluster name"
    ),
    "aws.use_internal_ips": "Give nodes no public address, and reach them at their private one",
    "aws.ssh_proxy_command": (
        "An SSH ProxyCommand for reaching nodes, or a map of region to command, which rules out other regions"
    ),
    "aws.ssh_user": "The user that is made on nodes, and that jobs run as",
    "aws.labels": "Tags for everything that is made, under the task's `labels`",
    "aws.disk_encrypted": "Encrypt disks and volumes. With `false`, the account's default applies",
    "aws.remote_identity": "The instance profile for nodes, or a list of `PATTERN: profile` by cluster name",
    "aws.endpoint": "The URL of every AWS service, in place of Amazon's",
    "aws.metadata_endpoint": "Where a spot instance with `preemption` hooks asks for its interruption notice",
    "gcp.project_id": "The project to use",
    "gcp.vpc_name": (
        "The VPC to use, or `HOST_PROJECT/NAME` for a Shared VPC. Regions without a subnet of it are passed over"
    ),
    "gcp.subnet_names": "The subnets that launches may use, in order of preference",
    "gcp.use_internal_ips": "Give nodes no public address, and reach them at their private one",
    "gcp.force_enable_external_ips": "Give nodes a public address even so, for their way out",
    "gcp.ssh_proxy_command": (
        "An SSH ProxyCommand for reaching nodes, or a map of region to command, which rules out other regions"
    ),
    "gcp.enable_gvnic": "Use the gVNIC network card, which is faster and needs an image that supports it",
    "gcp.labels": "Labels for machines and disks, under the task's `labels`",
    "gcp.remote_identity": "The service account for nodes, by name or email",
    "gcp.hard_budgets": (
        "Have GCP itself stop machines 15 minutes after their budget's end, which then cannot be put off while they run"
    ),
    "gcp.metadata_endpoint": "The URL of the metadata server, which a node tells that its timer has fired",
    "gcp.endpoint": "The URL of the Compute Engine API",
    "gcp.oslogin_endpoint": "The URL of the OS Login API",
    "gcp.token_endpoint": "The URL at which credentials are exchanged for a token",
    "nebius.tenant_id": "The tenant to use",
    "nebius.credentials_file_path": "A service account's key, which wins over all other credentials",
    "nebius.region_configs": (
        "A map of region to its `project_id`, `subnet_id`, InfiniBand `fabric` and `filesystems`"
    ),
    "nebius.security_group_name": (
        "A security group of yours, used unchanged, or a list of `PATTERN: group` by cluster name"
    ),
    "nebius.use_internal_ips": "Give nodes no public address, and reach them at their private one",
    "nebius.use_static_ip_address": "Keep a node's public address while it is stopped",
    "nebius.ssh_proxy_command": (
        "An SSH ProxyCommand for reaching nodes, or a map of region to command, which rules out other regions"
    ),
    "nebius.disk_encrypted": "Encrypt disks of the tiers that are not always encrypted: all but `medium`",
    "nebius.domain": "The domain and port under which the services have their names",
    "nebius.endpoint": "One `HOST:PORT` for all services, or `http://HOST:PORT` for one without TLS",
    "provision.ssh_timeout": "Seconds for one attempt to connect",
    "provision.ssh_wait_timeout": "Seconds for all attempts, while a cluster is launched or started",
    "provision.check_timeout": "Seconds that a rented machine's GPUs and peers get to answer its check",
    "provision.bad_nodes": "`fail` gives up a node that fails its check, and `warn` uses it all the same",
    "provision.reconnect_timeout": "Seconds that other operations wait for a node that has stopped answering",
    "provision.api_timeout": "Seconds for one call to a provider",
    "provision.plan_timeout": "Seconds that a plan waits for a provider while others have offers",
    "provision.provider_timeout": "Seconds for a provider to create, stop, start or end machines",
    "provision.agent_timeout": "Seconds for which a rented machine's idle timer waits for an agent that is missing",
    "provision.settle_time": "Seconds for which a provider's listing may lack a new machine",
    "provision.watch_interval": "Seconds between listings of a region that has clusters",
    "provision.dead_end_time": "Seconds for which later launches try last what had no capacity or quota",
    "provision.git_timeout": "Seconds for fetching a git workdir",
    "provision.pip_url": "Where a rented VM without pip gets it, as a zip application",
    "provision.uv_url": "Where a rented VM without uv gets a release archive of it",
    "provision.conda_url": "Where a rented VM without conda gets an installer for it",
    "docker.run_options": "More options for `docker run`, when a VM or SSH host gets its container",
    "docker.pull_timeout": "Seconds for pulling an image and starting its container",
    "buckets.send_credentials": "The stores whose credentials may be sent to nodes",
    "buckets.endpoints": "A map of store to its address, for this machine and for nodes",
    "buckets.mount_timeout": "Seconds for mounting a bucket",
    "buckets.flush_timeout": "Seconds that a job's end or a teardown waits for uploads that make no headway",
    "buckets.dir_cache_time": "Seconds for which a mount keeps the listing of a folder",
    "buckets.dataset_dir_cache_time": "Seconds for which a dataset's mount keeps the listing of a folder",
    "buckets.rclone_url": "Where a node without a recent rclone gets a release archive of it",
    "buckets.rclone_sha256": "The checksums that this archive may have",
    "azure.storage_account": "The storage account in which named Azure containers are made",
    "azure.remote_identity": "`LOCAL_CREDENTIALS` lets nodes have your key to Azure Blob Storage",
    "oci.remote_identity": "`LOCAL_CREDENTIALS` lets nodes have your key to OCI's buckets",
    "nebius.remote_identity": (
        "The id of a service account for nodes, with which they delete themselves on autodown. "
        "`LOCAL_CREDENTIALS` lets nodes have your key to Nebius's buckets"
    ),
    "jobs.cancel_grace": "Seconds between SIGTERM and SIGKILL when a job is cancelled",
    "jobs.download_grace": "Seconds that a stop, or the end of a budget, waits for outputs that are being downloaded",
    "jobs.keep_hours": "Hours for which machines that cannot stop stay up for results that are only on them",
    "jobs.max_launching": "Managed jobs that may be launching at once",
    "jobs.max_running": "Managed jobs outside pools that may have machines, or be waiting for capacity, at once",
    "jobs.capacity_timeout": "Seconds for which a managed job or a pool's worker waits for capacity",
    "jobs.unreachable_timeout": (
        "Seconds after which a job's or pool's machine that runs but does not answer is replaced"
    ),
    "jobs.watch_interval": "Seconds between listings of a region that has managed jobs or pools",
    "jobs.worker_idle_minutes": "Minutes after which a pool's idle worker ends itself, if no engine is connected",
    "jobs.idle_minutes": (
        "Minutes after its job's end at which a managed job's machine stops itself, if no engine has come"
    ),
    "jobs.callback_timeout": "Seconds for one run of a task's `event_callback`",
    "remote.host": "The machine whose engine is used, as you would name it to `ssh`",
    "remote.command": "What runs skytui on that machine, if it is not on the PATH there",
    "remote.timeout": "Seconds without an answer after which the link to that machine counts as dropped",
    "ports.allow_from": (
        "The networks that may reach a task's `ports` besides you, as CIDR blocks. `--allow-from` replaces it"
    ),
    "budget.max_hourly_cost": (
        "USD an hour that all clusters and volumes together may cost. A launch or start beyond it is refused"
    ),
    "engine.idle_timeout": "Seconds that the engine stays after the last client, operation, job or timer",
    "engine.may_enforce": "Rent machines whose timer or budget holds only while the engine runs",
    "engine.always_on": "The engine's machine is never off or asleep, so timers may be left to it",
    "lambda.endpoint": "The address of Lambda's API",
    "lambda.request_interval": "Seconds between any two calls to Lambda",
    "lambda.launch_interval": "Seconds between two launches on Lambda, each of one node",
    "lambda.node_key_file": (
        "A file with a second API key, which nodes that have a timer are given so that they can end themselves"
    ),
    "runpod.node_key_file": (
        "A file with a second API key, which nodes that have a timer are given so that they can end themselves"
    ),
    "runpod.endpoint": "The address of RunPod's REST API v2",
    "runpod.image": "The image of pods whose task has no `image_id`",
    "runpod.min_cuda_version": (
        "The CUDA version that a host's driver must run, unless the image's name has one. 0 takes any host"
    ),
    "app.theme": "`dark`, `light`, or `terminal` for the terminal's own colours",
    "app.keys": "A map of action id to keys, separated by commas",
    "app.read_only": "Disable every action in the app that changes something",
    "app.bell": "Ring the terminal's bell when a launch or job ends",
    "app.idle_gpu_minutes": "Minutes after which an idle paid GPU is flagged",
}
