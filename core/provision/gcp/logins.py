"""How our key gets onto a machine: in its metadata or, where the project demands OS Login, in the caller's profile."""

from typing import NamedTuple
from urllib.parse import quote

from core.provision.base import rented
from core.provision.gcp import credentials, tokens
from core.provision.gcp.api import Compute, Google
from skytui.model.errors import BadCredentials, Scope

USER = "gcpuser"


class Login(NamedTuple):
    user: str
    metadata: dict[str, str]


async def arrange(api: Compute) -> Login:
    key = rented.public_key(api.context)
    project = await api.get(api.path(), fields="commonInstanceMetadata")
    items = project.get("commonInstanceMetadata", {}).get("items", ())
    switches = {item["key"]: item.get("value", "").lower() in ("true", "1", "y", "yes") for item in items}
    if not switches.get("enable-oslogin"):
        return Login(USER, {"ssh-keys": f"{USER}:{key}", "block-project-ssh-keys": "true"})
    return Login(await _import_key(api, key, two_step=switches.get("enable-oslogin-2fa", False)), {})


async def _import_key(api: Compute, key: str, *, two_step: bool) -> str:
    """Importing a key again changes nothing. Returns the caller's user name on the project's machines."""
    context = api.context
    email = (await tokens.access_token(context)).email or credentials.gcloud_property(context.caller, "account")
    if not email:
        raise _refusal("it is not known whose the credentials are", "Run `gcloud config set account EMAIL`.")
    is_person = not email.endswith(".gserviceaccount.com")
    if two_step and is_person:
        raise _refusal("it asks for a second factor at each SSH login", "Use a service account, which it does not ask.")
    # A person's call has to name a project that it counts against.
    oslogin = Google(context, context.settings.gcp.oslogin_endpoint, api.project if is_person else None)
    path = f"/v1/users/{quote(email, safe='@')}:importSshPublicKey"
    reply = await oslogin.call("POST", path, params={"projectId": api.project}, json={"key": key})
    accounts = reply.get("loginProfile", {}).get("posixAccounts", ())
    if not accounts:
        raise _refusal(f"{email} has no POSIX account", "Grant it roles/compute.osAdminLogin.")
    return str(max(accounts, key=lambda account: bool(account.get("primary")))["username"])


def _refusal(why: str, fix: str) -> BadCredentials:
    return BadCredentials(f"The GCP project uses OS Login, and {why}.", fix=fix, scope=Scope.PROVIDER)
