"""Ends a cluster whose budget has run out if its nodes cannot: during a launch, or when they do not answer."""

import time

from core.engine.context import EngineContext
from core.engine.controller import Controller, guarded
from core.engine.monitor.reconcile import Transition
from core.engine.operations.runner import Runner
from core.engine.operations.steps.budget import shutdown_time
from skytui import budgets
from skytui.model.cluster import Cluster
from skytui.model.states import ClusterStatus

_RUNNING = (ClusterStatus.LAUNCHING, ClusterStatus.UP, ClusterStatus.UNREACHABLE, ClusterStatus.FAILED)
_REPORT_TIMEOUT = 10  # The nodes have this many seconds to report that they are ending the cluster.


class BudgetController(Controller):
    def __init__(self, engine: EngineContext, runner: Runner) -> None:
        self._engine = engine
        self._runner = runner
        self._overdue_since: dict[str, float] = {}

    def tick(self) -> None:
        now = time.time()
        overdue = {
            cluster.id: reason
            for cluster in self._engine.clusters.live.values()
            if cluster.budget and cluster.status in _RUNNING and now > cluster.budget.extended_until
            if (reason := budgets.exhausted(cluster, now))
        }
        self._overdue_since = {key: self._overdue_since.get(key, time.monotonic()) for key in overdue}
        for cluster_id, reason in overdue.items():
            with guarded(f"Ending cluster {cluster_id} for its budget"):
                self._enforce(self._engine.clusters.live[cluster_id], reason)

    def _enforce(self, cluster: Cluster, reason: str) -> None:
        for run in self._runner.runs_on(cluster.id, ["launch", "start", "exec"]):
            self._runner.interrupt(run, reason)
        if self._is_left_to_the_nodes(cluster):
            return
        placement = self._engine.clusters.placements[cluster.id]
        stops_first = placement.may_hold_results and cluster.can_stop  # OutputController ends it afterwards.
        down = (budgets.tears_down(cluster) and not stops_first) or not placement.held_data
        if cluster.status is ClusterStatus.LAUNCHING and not down:  # A launching cluster cannot be stopped.
            self._engine.clusters.set_status(cluster.id, ClusterStatus.FAILED, reason, None)
        self._runner.apply_transition(cluster.id, Transition("down" if down else "stop", reason, None, "timer"))

    def _is_left_to_the_nodes(self, cluster: Cluster) -> bool:
        """Return whether the nodes should get more time to end the cluster themselves."""
        watcher = self._runner.watchers.by_cluster.get(cluster.id)
        if not (watcher and cluster.budget and cluster.budget.enforcer):
            return False
        if watcher.unlisted and cluster.budget.enforcer != "engine":
            return True  # They have probably ended themselves, and the provider will say when.
        is_ending = watcher.halting and cluster.status is ClusterStatus.UP
        timeout = shutdown_time(cluster, self._engine.clusters.placements[cluster.id]) if is_ending else _REPORT_TIMEOUT
        return time.monotonic() - self._overdue_since[cluster.id] < timeout
