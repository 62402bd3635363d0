"""How a pool's worker was launched and set up."""

from collections.abc import Hashable, Sequence

from skytui.model.managed import WorkerPool
from tui.tabs.series_log import Entry, SeriesLogTab
from tui.text import ink
from tui.text.ink import Line


class WorkerLogTab(SeriesLogTab):
    def series(self) -> tuple[Hashable, Sequence[Entry]]:
        pool: WorkerPool = self.row
        workers = {each.number: each for each in (*pool.workers, pool.last_failed) if each}
        clusters = (self.app.records.clusters.get(workers[number].cluster_id) for number in sorted(workers))
        return pool.name, [Entry(each.name, each.id, each.launch_id) for each in clusters if each]

    def _draw_steps(self, width: int) -> list[Line]:
        return super()._draw_steps(width) if self.position >= 0 else [ink.line("It has no workers.", ink.MUTED)]
