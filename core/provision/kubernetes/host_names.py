"""Lets a cluster's pods find each other by host name, as torchrun's c10d rendezvous and MPI need.

Cluster DNS does not know bare pods. Lines in /etc/hosts need neither a Service nor the right to make one.
"""

from collections.abc import Sequence

from core.provision.base import node_scripts
from core.provision.contract import Machine, ProviderContext, Reporter
from core.remote.concurrency import each
from core.remote.readiness import keep_trying

_ADD = """\
grep -qsF "$mark" /etc/hosts && exit
[ -w /etc/hosts ] && sudo= || sudo="sudo -n"
printf '\\n%s\\n%s\\n' "$mark" "$lines" | $sudo tee -a /etc/hosts >/dev/null
"""


async def share(context: ProviderContext, machines: Sequence[Machine], reporter: Reporter) -> None:
    if len(machines) == 1:
        return
    lines = "\n".join(f"{machine.internal_address} {machine.id}" for machine in machines)
    variables = {"mark": "# Added by skytui.", "lines": lines}
    limit = context.settings.provision.ssh_wait_timeout

    async def add(machine: Machine) -> node_scripts.Result:
        return await keep_trying(
            lambda: node_scripts.run(context, machine, _ADD, variables),
            limit,
            "provision.ssh_wait_timeout",
            lambda error: reporter.waiting(error, limit),
        )

    if failed := [done for done in await each(map(add, machines)) if done.code != 0]:
        reporter.note(
            f"warning: the pods cannot find each other by name, since /etc/hosts is closed to them "
            f"({failed[0].complaint}). Set spec.securityContext.runAsNonRoot to true in kubernetes.pod_config, "
            "or use the addresses in SKYPILOT_NODE_IPS."
        )
