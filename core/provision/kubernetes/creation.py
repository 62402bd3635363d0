"""Creates a cluster's pods with their claims and registry login, and follows them until each serves SSH."""

import asyncio
import base64
import contextlib
import json
import math
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from core.provision.base import container_start, rented, tags, threads
from core.provision.base.container_start import Login
from core.provision.contract import Machine, Order, Reporter
from core.provision.kubernetes import network, pod_status, volumes
from core.provision.kubernetes.api import KubeClient, changes_of, watch_cache
from core.provision.kubernetes.manifest import (
    SSH_PORT,
    AdmissionRules,
    Manifest,
    Sizing,
    admission_warnings,
    retry_until_admitted,
    runtime_class,
    sidecar_warning,
    with_usable_disk,
)
from core.provision.kubernetes.nodes import NodeInventory
from core.provision.kubernetes.offers import admitted_sizings
from core.remote.concurrency import each
from core.remote.kube.api import Json, Refused
from skytui.model.errors import AccessDenied, BadRequest, NoCapacity, NoQuota, ProviderError, Scope, Unreachable

NAMESPACE = "namespace"  # In a machine's details.

_SCHEDULING_TIMEOUT = 10
_SCALE_UP_TIMEOUT = 900
_MAX_LOG_READERS = 32  # Of logs, each of which holds a thread that all providers share.
_EARLY_PAUSES = (0.05, 0.05, 0.1, 0.2)
_ABOUT_PODS = {"fieldSelector": "involvedObject.kind=Pod"}
_ROUTINE_EVENTS = ("Created", "Started", "Killing", "BackOff")
_REDUNDANT_MESSAGES = ("Error: ErrImagePull", "Error: ImagePullBackOff")
_ACTIVITIES = {"Pulling": "pulling its image", "Failed": "trying again", "FailedMount": "waiting for its volumes"}


async def create(place: KubeClient, order: Order, recorded: Sequence[Machine], reporter: Reporter) -> list[Machine]:
    sizing = await _offered_sizing(place, order)
    manifest = Manifest(place, order, sizing, await runtime_class(place, sizing), _secret_name(place, order))
    volumes.require_mountable(place, order)
    machines = list(recorded) or [_intended(place, order, rank, sizing) for rank in range(order.num_nodes)]

    async def make(rank: int, rules: AdmissionRules) -> Json:
        pod = await place.get("pods", machines[rank].id) if machines[rank].provider_id else None
        pod = pod or await place.ensure("pods", await with_usable_disk(place, manifest.pod(rank, rules)))
        machines[rank] = replace(machines[rank], provider_id=pod["metadata"]["uid"])
        return pod

    reporter.record(tuple(machines))
    try:
        await each([volumes.create_ephemeral(place, order), _create_pull_secret(place, order)], finish_all=True)
        head, rules = await retry_until_admitted(lambda rules: make(0, rules))
        pods = [head, *await each((make(rank, rules) for rank in range(1, len(machines))), finish_all=True)]
        reporter.record(tuple(machines))
    except BadRequest as error:
        reporter.record([machine for machine in machines if machine.provider_id])
        raise _with_fix(error, place.namespace) if isinstance(error, Refused) else error from None
    for warning in admission_warnings(head, order):
        reporter.note(f"warning: {warning}")
    started = await _Startup(place, reporter).logins(pods, machines)
    reached = [_with_login(machine, *pair) for machine, pair in zip(machines, started, strict=True)]
    await network.share_host_names(place.context, reached, reporter)
    return reached


async def _offered_sizing(place: KubeClient, order: Order) -> Sizing:
    """That of the offer, which has no shape if the context had not answered by then."""
    found = await admitted_sizings(place, await NodeInventory(place).nodes(), order.resources, order.num_nodes)
    shape = order.offer.shape
    if shape is None:
        return min(found, key=lambda sizing: sizing.must_wait)
    for sizing in found:
        if str(sizing.shape) == str(shape) or not shape.gpus:
            return replace(sizing, shape=shape)
    raise NoCapacity(f"Its nodes with {shape} have gone.")


def _secret_name(place: KubeClient, order: Order) -> str | None:
    return order.name if place.context.registry else None


async def _create_pull_secret(place: KubeClient, order: Order) -> None:
    if login := place.context.registry:
        encoded = base64.b64encode(f"{login.username}:{login.password}".encode()).decode()
        secret = {
            "metadata": place.metadata(order.name, tags.of_order(order)),
            "type": "kubernetes.io/dockerconfigjson",
            "stringData": {".dockerconfigjson": json.dumps({"auths": {login.server: {"auth": encoded}}})},
        }
        await place.ensure("secrets", secret)


def _with_fix(error: Refused, namespace: str) -> Exception:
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


def _intended(place: KubeClient, order: Order, rank: int, sizing: Sizing) -> Machine:
    machine = rented.intended(place.context, order, rank, user="root")
    ssh = replace(machine.ssh, port=SSH_PORT, pod=place.route_to(machine.id))
    return replace(machine, ssh=ssh, shape=sizing.shape, details={NAMESPACE: place.namespace})


def _with_login(machine: Machine, pod: Json, login: Login) -> Machine:
    address = pod["status"]["podIP"]
    ssh = replace(machine.ssh, host=address, user=login.user, host_key=login.host_key)
    return replace(
        machine,
        ssh=ssh,
        internal_address=address,
        label=pod["spec"]["nodeName"],
        needs_engine=sidecar_warning(pod),
    )


class _Event(NamedTuple):
    pod: str  # Its uid.
    reason: str
    message: str


def _read_event(body: Json) -> _Event:
    return _Event(body["involvedObject"].get("uid", ""), body.get("reason", ""), body.get("message", "").strip())


class _Startup:
    def __init__(self, place: KubeClient, reporter: Reporter) -> None:
        self._place = place
        self._reporter = reporter
        self._events = watch_cache(place.api, place.path("events"), _ABOUT_PODS, _read_event)
        self._told: dict[_Event, None] = {}
        self._ranks: dict[str, int] = {}
        self._waits: dict[int, tuple[str, float | None]] = {}
        self._started: dict[str, asyncio.Event] = defaultdict(asyncio.Event)
        self._readers = asyncio.Semaphore(_MAX_LOG_READERS)
        self._began = time.time()

    async def logins(self, pods: Sequence[Json], machines: Sequence[Machine]) -> list[tuple[Json, Login]]:
        self._ranks = {pod["metadata"]["uid"]: rank for rank, pod in enumerate(pods)}
        early = [self._connect_early(pod, machine) for pod, machine in zip(pods, machines, strict=True)]
        beside = asyncio.create_task(each([self._keep_telling(), *early]))
        try:
            return await each(self._follow(rank, pod) for rank, pod in enumerate(pods))
        except (BadRequest, NoCapacity):
            with contextlib.suppress(ProviderError):  # The watch may not have brought the last ones yet.
                self._tell_events(map(_read_event, await self._place.all("events", _ABOUT_PODS)))
            raise
        finally:
            beside.cancel()

    async def _follow(self, rank: int, pod: Json) -> tuple[Json, Login]:
        scheduled_at = None
        with changes_of(self._place.pods) as changes:
            self._place.pods.now()
            while True:
                if error := pod_status.startup_error(pod):
                    raise error
                if not pod["spec"].get("nodeName"):
                    self._wait_for_room(rank, pod)
                else:
                    scheduled_at = scheduled_at or time.time()
                    self._wait_for_container(rank, pod, scheduled_at)
                if "running" in pod_status.state(pod) and pod["status"].get("podIP"):
                    async with self._readers:
                        if login := await self._read_log(pod):
                            return pod, login
                await changes.wait(1)
                pod = await self._latest(pod)

    async def _connect_early(self, pod: Json, machine: Machine) -> None:
        """A container runs for up to a second before its pod's status says so. Most run as root, so we try that."""
        if pod["spec"].get("initContainers"):
            return
        await self._started[pod["metadata"]["uid"]].wait()
        for pause in _EARLY_PAUSES:
            await asyncio.sleep(pause)
            try:
                await self._place.context.link(machine.ssh)
                return
            except AccessDenied:
                return
            except Unreachable:
                continue

    async def _latest(self, pod: Json) -> Json:
        mirror, uid, name = self._place.pods, pod["metadata"]["uid"], pod["metadata"]["name"]
        latest = (mirror.now() or {}).get(uid) or mirror.departed.get(uid) or await self._place.get("pods", name)
        if latest is None or uid in mirror.departed:
            return pod_status.as_deleted(latest or pod)
        return latest

    def _wait_for_room(self, rank: int, pod: Json) -> None:
        verdict = pod_status.condition(pod, "PodScheduled")
        why = verdict.get("message", "").partition(" preemption: ")[0].partition(" no new claims")[0].rstrip(" .,")
        settings, limit = self._place.settings, self._place.settings.provision_timeout
        if limit is None:
            limit = _SCALE_UP_TIMEOUT if settings.autoscaler else _SCHEDULING_TIMEOUT
        if limit < 0:
            limit = math.inf
        if any(event.reason in ("TriggeredScaleUp", "Nominated") for event in self._told):
            limit = max(limit, _SCALE_UP_TIMEOUT)
        # Not for want of room: the scheduler has not looked yet, is clearing a node, or a disk is being made.
        if verdict.get("reason") != "Unschedulable" or pod["status"].get("nominatedNodeName") or "unbound" in why:
            limit = max(limit, self._place.context.settings.provision.provider_timeout)
        if why or time.time() - self._began > 1:
            self._waiting(rank, why or "waiting to be scheduled", None if limit == math.inf else limit)
        if time.time() - self._began > limit:
            raise NoCapacity(
                f"No room for node {rank} after {limit:g} s: {why or 'it was never scheduled'}.",
                fix="To wait longer, raise kubernetes.provision_timeout; -1 waits for ever.",
            )

    def _wait_for_container(self, rank: int, pod: Json, since: float) -> None:
        limit = self._place.context.settings.provision.provider_timeout
        events = (event for event in reversed(self._told) if event.pod == pod["metadata"]["uid"])
        last = next(events, _Event("", "", "Kubernetes gives no reason"))
        self._waiting(rank, _ACTIVITIES.get(last.reason, "starting its container"), limit)
        if time.time() - since > limit:
            message = f"Node {rank} has not started after {limit:g} s: {last.message.removesuffix('.')}."
            raise ProviderError(message, fix="Raise provision.provider_timeout.", scope=Scope.REGION)

    def _waiting(self, rank: int, what: str, limit: float | None) -> None:
        if self._waits.get(rank) != (what, limit):
            self._waits[rank] = (what, limit)
            self._reporter.waiting(f"node {rank}: {what}", limit)

    async def _read_log(self, pod: Json) -> Login | None:
        """None if the log ends first, and the pod's status then says why."""
        place, query = self._place, {"container": pod_status.CONTAINER, "follow": "true"}
        path = place.path("pods", pod["metadata"]["name"]) + "/log"
        limit = place.context.settings.provision.provider_timeout
        lines = place.api.lines(path, query, limit)
        uid = pod["metadata"]["uid"]
        try:
            while (line := await threads.reading(lambda: next(lines, None))) is not None:
                text = line.decode(errors="replace")
                if login := container_start.login_in(text):
                    lines.close()
                    return login
                if not container_start.failure_in(text):
                    self._waiting(self._ranks[uid], "setting up its container", limit)
                    self._tell(_Event(uid, "", text))
        except ProviderError as error:  # The API server may not reach a node that has only just joined.
            self._tell(_Event(uid, "cannot read its log yet", error.message))
        return None

    async def _keep_telling(self) -> None:
        with changes_of(self._events) as changes:
            while True:
                with contextlib.suppress(ProviderError):  # Reading events is not among the rights that a launch needs.
                    self._tell_events((self._events.now() or {}).values())
                await changes.wait()

    def _tell_events(self, events: Iterable[_Event]) -> None:
        for event in events:
            if event.pod in self._ranks and event.reason == "Started":
                self._started[event.pod].set()
            if (
                event.pod in self._ranks
                and event.reason not in _ROUTINE_EVENTS
                and event.message not in _REDUNDANT_MESSAGES
            ):
                self._tell(event)

    def _tell(self, event: _Event) -> None:
        if event not in self._told:
            self._told[event] = None
            self._reporter.note(": ".join(filter(None, (f"node {self._ranks[event.pod]}", *event[1:]))))
