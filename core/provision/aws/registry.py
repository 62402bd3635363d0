"""Logs in to ECR with the caller's credentials."""

import base64
import re

from core.provision.aws.api import Api
from core.provision.contract import Machine, ProviderContext, RegistryLogin

_SERVER = re.compile(r"(https://)?\d{12}\.dkr\.ecr(-fips)?\.(?P<region>[a-z0-9-]+)\.amazonaws\.com(\.cn)?(/[\w./-]*)?")


async def login_for(context: ProviderContext, machine: Machine, login: RegistryLogin) -> RegistryLogin:
    """The token has all of the caller's rights in ECR, so an AMI that a task file chose does not get it."""
    server = _SERVER.fullmatch(login.server)
    if not server or not machine.details.get("default_image"):
        return login
    reply = await Api(context, server["region"]).call("ecr:GetAuthorizationToken")
    username, _, password = (
        base64.b64decode(reply["authorizationData"][0]["authorizationToken"]).decode().partition(":")
    )
    return RegistryLogin(login.server, username, password)
