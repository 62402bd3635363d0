"""Creates a cluster's pods together, with their claims, their registry login and their Service."""

import base64
import json
from collections.abc import Sequence

from msgspec.structs import replace

from core.provision.base import rented, tags
from core.provision.base.container_start import Login
from core.provision.contract import Machine, Order, Reporter
from core.provision.kubernetes import admission, claims, host_names, mounts
from core.provision.kubernetes.manifest import SSH_PORT, Manifest, Rules
from core.provision.kubernetes.nodes import Stock
from core.provision.kubernetes.place import Place
from core.provision.kubernetes.sizing import Sizing
from core.provision.kubernetes.startup import Startup
from core.provision.kubernetes.tolerations import admitted_sizings
from core.remote.concurrency import each
from core.remote.kube.api import Json, Refused
from skytui.model.errors import BadRequest, NoCapacity, NoQuota, Scope

NAMESPACE = "namespace"  # In a machine's details.


async def create(place: Place, order: Order, recorded: Sequence[Machine], reporter: Reporter) -> list[Machine]:
    sizing = await _sizing(place, order)
    manifest = Manifest(place, order, sizing, await admission.runtime_class(place, sizing), _secret_name(place, order))
    mounts.require_mountable(place, order)
    machines = list(recorded) or [_intended(place, order, rank, sizing) for rank in range(order.num_nodes)]

    async def make(rank: int, rules: Rules) -> Json:
        pod = await place.get("pods", machines[rank].id) if machines[rank].provider_id else None
        pod = pod or await place.ensure("pods", await admission.with_usable_disk(place, manifest.pod(rank, rules)))
        machines[rank] = replace(machines[rank], provider_id=pod["metadata"]["uid"])
        return pod

    reporter.record(tuple(machines))
    try:
        await each([claims.create_ephemeral(place, order), _create_pull_secret(place, order)], finish_all=True)
        head, rules = await admission.within_the_rules(lambda rules: make(0, rules))
        pods = [head, *await each((make(rank, rules) for rank in range(1, len(machines))), finish_all=True)]
        reporter.record(tuple(machines))
    except BadRequest as error:
        reporter.record([machine for machine in machines if machine.provider_id])
        raise _explained(error, place.namespace) if isinstance(error, Refused) else error from None
    for warning in admission.warnings(head, order):
        reporter.note(f"warning: {warning}")
    started = await Startup(place, reporter).logins(pods, machines)
    reached = [_reached(machine, *pair) for machine, pair in zip(machines, started, strict=True)]
    await host_names.share(place.context, reached, reporter)
    return reached


async def _sizing(place: Place, order: Order) -> Sizing:
    """That of the offer, which has no shape if the context had not answered by then."""
    found = await admitted_sizings(place, await Stock(place).nodes(), order.resources, order.num_nodes)
    shape = order.offer.shape
    if shape is None:
        return min(found, key=lambda sizing: sizing.must_wait)
    for sizing in found:
        if str(sizing.shape) == str(shape) or not shape.gpus:
            return replace(sizing, shape=shape)
    raise NoCapacity(f"Its nodes with {shape} have gone.")


def _secret_name(place: Place, order: Order) -> str | None:
    return order.name if place.context.registry else None


async def _create_pull_secret(place: Place, order: Order) -> None:
    if login := place.context.registry:
        encoded = base64.b64encode(f"{login.username}:{login.password}".encode()).decode()
        secret = {
            "metadata": place.metadata(order.name, tags.of_order(order)),
            "type": "kubernetes.io/dockerconfigjson",
            "stringData": {".dockerconfigjson": json.dumps({"auths": {login.server: {"auth": encoded}}})},
        }
        await place.ensure("secrets", secret)


def _explained(error: Refused, namespace: str) -> Exception:
    if "exceeded quota" in error.message:
        message = "E" + error.message[error.message.index("exceeded quota") + 1 :]
        return NoQuota(message, fix="End other work in the namespace, or ask for less.")
    if error.status == 404 and error.message.startswith("namespaces "):
        return Refused(
            f"There is no namespace {namespace}.", fix="Create it, or set kubernetes.namespace.", scope=Scope.REGION
        )
    if error.status in (400, 422):
        return Refused(error.message, fix="Check the task's labels and kubernetes.pod_config.", scope=Scope.REGION)
    return error


def _intended(place: Place, order: Order, rank: int, sizing: Sizing) -> Machine:
    machine = rented.intended(place.context, order, rank, user="root")
    ssh = replace(machine.ssh, port=SSH_PORT, pod=place.route_to(machine.id))
    return replace(machine, ssh=ssh, shape=sizing.shape, details={NAMESPACE: place.namespace})


def _reached(machine: Machine, pod: Json, login: Login) -> Machine:
    address = pod["status"]["podIP"]
    ssh = replace(machine.ssh, host=address, user=login.user, host_key=login.host_key)
    return replace(
        machine,
        ssh=ssh,
        internal_address=address,
        label=pod["spec"]["nodeName"],
        needs_engine=admission.why_it_outlives_us(pod),
    )
