"""Chooses the workdir of a task that names none and goes to a cluster or pool that exists.

Such a task runs in the files that were sent there before. The user expects them as they are now, so they go again.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tui.window import Window


class LastWorkdirs:
    """Finds the workdir that was last sent. Its methods block, and return "" if that was no local folder."""

    def __init__(self, app: "Window") -> None:
        self._client = app.client
        # A managed job's cluster and a pool's worker were sent a snapshot, and not the user's folder.
        self._clusters = {each.name for each in app.records.live_clusters() if not (each.managed_job or each.pool)}
        self._pools = set(app.records.pools)

    def of_cluster(self, name: str) -> str:
        return self._client.last_workdir(name) if name in self._clusters else ""

    def of_pool(self, name: str) -> str:
        workdir = self._client.managed.pool_task(name).workdir if name in self._pools else None
        return workdir if isinstance(workdir, str) else ""
