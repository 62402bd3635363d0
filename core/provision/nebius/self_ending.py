"""How a VM ends its own bill: it deletes itself if it has a service account, and powers off."""

import shlex
from collections.abc import Sequence

from core.provision.base.rented import POWER_OFF
from core.provision.contract import Machine
from skytui.model.cloud_settings.nebius import NebiusSettings

# Nebius's images have its CLI, which takes the VM's own token.
_DELETE = 'PATH="$PATH:/usr/local/bin:$HOME/.nebius/bin" timeout 60 nebius compute instance delete --async --id'


def account(settings: NebiusSettings) -> str:
    name = settings.remote_identity or ""
    return name if name.startswith("serviceaccount-") else ""


def script(machines: Sequence[Machine], *, down: bool) -> str:
    if not (down and machines[0].details.get("identity")):
        return POWER_OFF
    cases = "".join(f"{machine.id}) {_DELETE} {shlex.quote(machine.provider_id)};; " for machine in machines)
    return f'case "$SKYTUI_DELETE" in {cases}esac; {POWER_OFF}'
