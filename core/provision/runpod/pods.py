"""RunPod's pods: finding them, waiting until one serves SSH, and ending them."""

import asyncio
import contextlib
import time
from collections.abc import Sequence

from msgspec.structs import replace

from core.provision.base import rented
from core.provision.base.errors import Missing
from core.provision.contract import Machine, MachineState, MachineStatus, Reporter
from core.provision.runpod.api import Api
from core.provision.runpod.hardware import disk_price
from core.provision.runpod.replies import Address, Pod
from core.provision.runpod.specification import SSH_PORT
from core.provision.runpod.start_log import StartLog
from skytui.model.errors import ProviderError

_STATES = {
    "PROVISIONING": (MachineState.RUNNING, ""),
    "STARTING": (MachineState.RUNNING, ""),
    "RUNNING": (MachineState.RUNNING, ""),
    "EXITED": (MachineState.STOPPED, "stopped at RunPod, which wipes a pod's disk"),
    "ERROR": (MachineState.UNKNOWN, "RunPod reports an error that the pod cannot recover from"),
    "TERMINATED": (MachineState.GONE, ""),
}


async def listing(api: Api) -> list[Pod]:
    return [pod for pod in await api.listing("/pods", "pods", Pod) if pod.status != "TERMINATED"]


async def named(api: Api, name: str) -> Sequence[str]:
    return [pod.id for pod in await listing(api) if pod.name == name]


def hourly(pod: Pod) -> float:
    return pod.cost + disk_price(pod.disk or 0) if pod.cost and pod.status != "EXITED" else 0.0


def machine_status(machine: Machine, pod: Pod) -> MachineStatus:
    """A listing may leave out the ports of a pod that has them, so those that we know stay."""
    state, reason = _STATES.get(pod.status, (MachineState.UNKNOWN, f"RunPod calls it {pod.status}"))
    addresses = pod.addresses
    ssh = addresses.pop(SSH_PORT, None)
    shape, given = machine.shape, pod.gpu or pod.cpu
    if shape and given:  # Hosts with the same GPU differ from the price list, and from each other.
        shape = replace(shape, cpus=given.vcpu_count or shape.cpus, memory_gb=given.memory or shape.memory_gb)
    present = replace(
        machine,
        shape=shape,
        provider_id=pod.id,
        zone=pod.data_center_id or machine.zone,
        price=hourly(pod) or machine.price,
        ssh=replace(machine.ssh, host=ssh.host, port=ssh.port) if ssh else machine.ssh,
        endpoints=machine.endpoints | {str(port): f"{at.host}:{at.port}" for port, at in addresses.items()},
    )
    # A pod whose key may not terminate it stops itself instead.
    return MachineStatus(machine=present, state=state, reason=reason, doubtful=state is MachineState.STOPPED)


async def started(api: Api, machine: Machine, ports: Sequence[int], reporter: Reporter) -> Machine:
    log, serving_since = StartLog(api, machine.provider_id, reporter), 0.0
    what = "the pod to pull its image and start"
    async for _ in rented.polls(api.context, what, reporter, longest=10, under_way=log.is_moving):
        pod = await _look_up(api, machine.provider_id)
        if pod is None:
            if rented.unlisted(api.context, machine).state is MachineState.GONE:
                raise ProviderError("The pod was terminated while it started.")
        elif pod.status in ("EXITED", "ERROR", "TERMINATED"):
            await log.read()
            raise ProviderError(f"The pod went to {pod.status} while it started. {log.last_line}".strip())
        elif pod.addresses.keys() >= {SSH_PORT, *ports} and await _serves_ssh(api, pod.addresses[SSH_PORT]):
            machine, serving_since = machine_status(machine, pod).machine, serving_since or time.time()
            await log.read()
            # The log lags. Without it the user is taken to be root, and the host key is pinned at first contact.
            if log.login or time.time() - serving_since > api.context.settings.provision.ssh_timeout:
                break
        else:
            await log.read_now_and_then()
    if log.login:
        return replace(machine, ssh=replace(machine.ssh, user=log.login.user, host_key=log.login.host_key))
    return machine


async def delete(api: Api, pod_id: str) -> None:
    await api.delete(f"/pods/{pod_id}")


async def has_ended(api: Api, pod_id: str) -> bool:
    pod = await _look_up(api, pod_id)
    return pod is None or pod.status == "TERMINATED"


async def terminate(api: Api, pod_id: str) -> None:
    await delete(api, pod_id)
    async for _ in rented.polls(api.context, f"RunPod to terminate {pod_id}"):
        if await has_ended(api, pod_id):
            break


async def _look_up(api: Api, pod_id: str) -> Pod | None:
    with contextlib.suppress(Missing):
        return await api.get(f"/pods/{pod_id}", Pod)
    return None


async def _serves_ssh(api: Api, address: Address) -> bool:
    """The host accepts connections on a mapped port whether or not anything listens behind it."""
    with contextlib.suppress(OSError):
        async with asyncio.timeout(api.context.settings.provision.ssh_timeout):
            reader, writer = await asyncio.open_connection(address.host, address.port)
            with contextlib.closing(writer):
                return (await reader.read(255)).startswith(b"SSH-")
    return False
