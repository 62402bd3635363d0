"""Asks Google which of the permissions that skytui uses the caller lacks in the project."""

from core.provision.contract import ProviderContext
from core.provision.gcp import credentials, network
from core.provision.gcp.api import Google

_FOR_MACHINES = """
    projects.get instances.get instances.list disks.list zoneOperations.get zoneOperations.list
    instances.create instances.setLabels instances.setMetadata instances.setTags disks.create disks.setLabels
    instances.stop instances.start instances.resume instances.delete disks.delete instances.getGuestAttributes
"""
_FOR_THE_NETWORK = """
    subnetworks.list subnetworks.use subnetworks.useExternalIp
    firewalls.get firewalls.create firewalls.update firewalls.delete networks.updatePolicy globalOperations.get
"""


async def missing(context: ProviderContext) -> list[str]:
    """Those for images and for a Shared VPC are left out, since they are granted in other projects."""
    project = credentials.project_id(context)
    owns_network = network.host_project(context.settings, project) == project
    wanted = {f"compute.{name}" for name in (_FOR_MACHINES + _FOR_THE_NETWORK * owns_network).split()}
    # Private endpoints name their service in the same place as Google's public ones.
    endpoint = context.settings.gcp.endpoint.rstrip("/").replace("//compute", "//cloudresourcemanager", 1)
    path = f"/v1/projects/{project}:testIamPermissions"
    reply = await Google(context, endpoint).call("POST", path, json={"permissions": sorted(wanted)})
    return sorted(wanted.difference(reply.get("permissions", ())))
