"""How a VM ends its own bill: it notes that its timer has fired, deletes itself if it may, and powers off."""

import contextlib
import shlex
from collections.abc import Sequence

from core.provision.base.errors import Denied
from core.provision.base.rented import POWER_OFF
from core.provision.capabilities import CannotSwitch
from core.provision.contract import Machine, ProviderContext
from core.provision.gcp import instances
from core.provision.gcp.errors import Json
from core.remote.concurrency import each
from skytui.model.errors import ProviderError, Transient

_ATTRIBUTE = "skytui/timer-fired"
_ROLE = "roles/compute.instanceAdmin.v1"
_LONGEST_SHUTDOWN = 600
_ON_NODE = """\
import contextlib, json, os, time
from urllib.request import ProxyHandler, Request, build_opener, urlopen
def ask(path, data=None):
    request = Request(metadata + path, data, {"Metadata-Flavor": "Google"}, method="PUT" if data else "GET")
    return build_opener(ProxyHandler({})).open(request, timeout=5).read()
with contextlib.suppress(OSError):
    ask("/guest-attributes/" + attribute, b"%d" % time.time())
if zone and os.environ.get("SKYTUI_DELETE"):
    token = json.loads(ask("/service-accounts/default/token"))["access_token"]
    url = zone + "/" + os.environ["SKYTUI_DELETE"]
    urlopen(Request(url, headers={"Authorization": "Bearer " + token}, method="DELETE"), timeout=30)
"""


async def script(context: ProviderContext, machines: Sequence[Machine], *, down: bool) -> str:
    if not (down and machines[0].details.get("identity")):
        return _script(context, None)
    try:
        await each(_let_delete_itself(context, machine) for machine in machines)
    except Denied as error:
        refusal = CannotSwitch(error.message, fix=error.fix, scope=error.scope)
        refusal.script = _script(context, None)
        raise refusal from error
    return _script(context, instances.path_of(machines[0]).rpartition("/")[0])


async def has_fired(context: ProviderContext, machine: Machine, instance: Json) -> bool:
    """Return whether its timer made its latest stop. Unlike GCP's operations, this note does not expire."""
    started, stopped = (instances.moment(instance, f"last{each}Timestamp") or 0 for each in ("Start", "Stop"))
    try:
        path = f"{instances.path_of(machine)}/getGuestAttributes"
        note = await instances.api_for(context, [machine]).get(path, variableKey=_ATTRIBUTE)
    except Transient:
        raise
    except ProviderError:  # There is no note, or the organisation's policy forbids them.
        return False
    with contextlib.suppress(KeyError, ValueError):
        return max(started, stopped - _LONGEST_SHUTDOWN) <= int(note["variableValue"]) <= stopped + _LONGEST_SHUTDOWN
    return False


def _script(context: ProviderContext, zone_path: str | None) -> str:
    settings = context.settings.gcp
    values = {
        "metadata": f"{settings.metadata_endpoint.rstrip('/')}/computeMetadata/v1/instance",
        "attribute": _ATTRIBUTE,
        "zone": zone_path and f"{settings.endpoint.rstrip('/')}/compute/v1/{zone_path}",
    }
    program = "".join(f"{name} = {value!r}\n" for name, value in values.items()) + _ON_NODE
    return f"timeout 60 python3 -I -c {shlex.quote(program)}; {POWER_OFF}"


async def _let_delete_itself(context: ProviderContext, machine: Machine) -> None:
    """The grant is on this one instance, and goes with it."""
    api, path = instances.api_for(context, [machine]), instances.path_of(machine)
    grant = {"role": _ROLE, "members": [f"serviceAccount:{machine.details['identity']}"]}
    policy = await api.get(f"{path}/getIamPolicy", optionsRequestedPolicyVersion="3")
    bindings = policy.get("bindings", [])
    if grant not in bindings:
        await api.call("POST", f"/{path}/setIamPolicy", json={"policy": policy | {"bindings": [*bindings, grant]}})
