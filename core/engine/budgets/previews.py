"""What a plan says of the budget."""

import time

from core.engine.budgets import planning
from core.provision.contract import Context, Provider
from core.provision.registry import provider_for
from skytui import budgets
from skytui.model.cluster import Cluster
from skytui.model.offer import Offer
from skytui.model.requests import LaunchRequest
from skytui.model.resources import Autostop, Resources


def of_new(request: LaunchRequest, wanted: Resources, offer: Offer, context: Context) -> str:
    autostop, provider = request.autostop or wanted.autostop, provider_for(offer.cloud, context)
    return planning.forecast(request.budget, autostop, provider, offer, request.task.num_nodes)


def of_existing(request: LaunchRequest, cluster: Cluster, autostop: Autostop | None, provider: Provider) -> str:
    assert cluster.offer
    if request.budget is None:
        return budgets.in_full(cluster, time.time())
    if cluster.budget and not request.budget.limits:
        return "lifted."
    return planning.forecast(request.budget, autostop, provider, cluster.offer, cluster.num_nodes)
