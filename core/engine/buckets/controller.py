"""Deletes the buckets that are due in the background, and renews the nodes' short-lived keys."""

import contextlib
import time
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from core.agent.methods import Methods
from core.engine.buckets import deletion
from core.engine.buckets.grants import Grant
from core.engine.buckets.planning import BucketAccess
from core.engine.context import EngineContext
from core.engine.controller import KeyedTasks, TaskController
from core.engine.state.records import Placement
from core.provision.object_stores.contract import ProbeResult
from core.provision.object_stores.handles import handle_on
from core.remote.concurrency import each
from skytui.model.errors import BadCredentials
from skytui.model.states import ClusterStatus

_PAUSE = 120


class BucketController(TaskController):
    def __init__(self, engine: EngineContext) -> None:
        self._engine = engine
        self._tasks = KeyedTasks[str]("Work on {}", longest_pause=None)  # Retries must not keep the engine running.
        self._not_before: dict[str, float] = {}

    def tick(self) -> None:
        engine, now = self._engine, time.time()
        self._not_before = {name: at for name, at in self._not_before.items() if now < at}
        for uri, bucket in engine.buckets.made.items():
            if deletion.is_due(engine, uri) and not engine.buckets.locks[uri].locked():
                self._begin(f"{uri} of {bucket.used_at}", deletion.delete, engine, uri)
        for cluster_id, placement in engine.clusters.placements.items():
            expires = any(grant.expires for grant in placement.buckets.values())
            if expires and engine.clusters.live[cluster_id].status is ClusterStatus.UP:
                self._begin(f"the keys of cluster {cluster_id}", self._renew, cluster_id)

    def _begin(self, name: str, work: Callable[..., Coroutine[Any, Any, Any]], *arguments: object) -> None:
        if name not in self._not_before:
            self._not_before[name] = time.time() + _PAUSE
            self._tasks.start(name, partial(work, *arguments))

    async def _renew(self, cluster_id: str) -> None:
        placement = self._engine.clusters.placements.get(cluster_id)
        if not placement:
            return
        grants = [(target, grant) for target, grant in placement.buckets.items() if grant.expires]
        keys = {target: await self._keys(placement, grant) for target, grant in grants}
        context = self._engine.context(placement.caller)
        links = await each(context.link(machine.ssh) for machine in placement.machines)
        for target, files in keys.items():
            if files:
                for link, machine in zip(links, placement.machines, strict=True):
                    await link.channel.call(machine.id, Methods.renew_bucket, target=target, files=files)

    async def _keys(self, placement: Placement, grant: Grant) -> dict[str, str]:
        """Return fresh keys from the launch's caller, or else from the latest one, if they open the bucket."""
        engine, order = self._engine, placement.order
        for caller in (grant.caller, placement.caller):
            # Without the variables that it came with, these could be another account's keys.
            if not caller or not order or engine.credentials.are_lost(caller):
                continue
            context = engine.context(caller)
            access = BucketAccess(engine, context, order.offer.cloud, order.cluster)
            if access.way(grant.location.store) == grant.way:
                handle = handle_on(grant.location, context)
                with contextlib.suppress(BadCredentials):
                    if await handle.probe() in (ProbeResult.EMPTY, ProbeResult.FILLED):
                        return (await handle.remote(grant.way)).files
        return {}
