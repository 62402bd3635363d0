"""What tests of simulated clouds ask again and again."""

from core.provision.capabilities import Stoppable
from core.provision.contract import ProviderContext
from core.provision.registry import provider_for
from core.remote.pool import LinkPool
from skytui.model.settings import Settings
from tests.support.waiting import until


def provider_of(bed):
    """Only for its traits and capabilities."""
    return provider_for(bed.cloud, ProviderContext(bed.box.home, bed.box.caller, Settings(), LinkPool()))


def can_stop(bed):
    return isinstance(provider_of(bed), Stoppable)


def becomes(box, name, status, reason=""):
    """Wait for a cluster's state, and return the cluster."""

    def reached():
        cluster = box.cluster(name)
        return cluster.status == status and reason in cluster.reason and cluster

    return until(reached)


def launch_log(box, name):
    return "\n".join(
        line for progress in box.client.follow_operation(box.cluster(name).launch_id) for line in progress.lines
    )


def banners(box):
    with box.client.watch() as changes:
        return next(iter(changes)).banners
