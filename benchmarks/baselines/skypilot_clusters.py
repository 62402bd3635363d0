"""Stores stopped clusters in SkyPilot's database. Its own Python runs this, with a name prefix and a count."""

import os
import signal
import sys

import sky
from sky import backends, global_user_state
from sky.server.requests import requests

prefix, count = sys.argv[1], int(sys.argv[2])

# Once a minute this process asks the cloud about each cluster. It would slow `status`, and forget the clusters.
os.kill(requests.get_request("skypilot-status-refresh-daemon").pid, signal.SIGSTOP)

machine = sky.Resources(infra="aws/us-east-1", instance_type="g6.xlarge")
for name in (f"{prefix}{number}" for number in range(count)):
    handle = backends.CloudVmRayResourceHandle(
        cluster_name=name, cluster_name_on_cloud=name, cluster_yaml=None, launched_nodes=1, launched_resources=machine
    )
    global_user_state.add_or_update_cluster(name, handle, {machine}, ready=True)
    global_user_state.remove_cluster(name, terminate=False)
