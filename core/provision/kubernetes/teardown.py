"""Deletes what was made for a cluster, and waits until its pods have gone."""

import contextlib
import time

from core.provision.base import tags
from core.provision.contract import Order, Reporter
from core.provision.kubernetes import claims
from core.provision.kubernetes.mirror import changes_of
from core.provision.kubernetes.place import Place
from core.remote.concurrency import each
from skytui.model.errors import ProviderError, Scope, Transient


async def terminate(place: Place, order: Order, reporter: Reporter) -> None:
    ours = {"labelSelector": f"{tags.MADE_FOR}={order.name}"}
    limit, began = place.context.settings.provision.provider_timeout, time.time()
    with changes_of(place.pods) as changes:
        with contextlib.suppress(ProviderError):
            place.pods.now()
        while pods := await place.all("pods", ours):
            if time.time() - began > limit:
                name = pods[0]["metadata"]["name"]
                fix = f"If its node is lost for good, run `kubectl delete pod --force -n {place.namespace} {name}`."
                raise Transient(f"Pod {name} is still there after {limit:g} s.", fix=fix, scope=Scope.REGION)
            living = [pod["metadata"]["name"] for pod in pods if not pod["metadata"].get("deletionTimestamp")]
            await each((place.delete("pods", name) for name in living), finish_all=True)
            reporter.waiting(f"waiting for {len(pods)} of its pods to go", limit)
            await changes.wait(2)
    made = [("services", order.name), ("secrets", order.name)]
    made += [(claims.KIND, name) for name in claims.ephemeral_names(order).values()]
    await each((place.delete_if_made(*item) for item in made), finish_all=True)
