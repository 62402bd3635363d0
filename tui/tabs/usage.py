"""One person's clusters, and their volumes that cost money."""

from skytui import display
from skytui.model.cluster import Cluster
from skytui.model.volume import Volume
from skytui.usage import Usage
from skytui.volume import wording
from tui.tabs.tab import TextTab
from tui.text import ink, states
from tui.text.ink import Line

_LONGEST_NAME = 24


class UsageTab(TextTab):
    def draw(self, width: int) -> list[Line]:
        one: Usage = self.row
        billing: list[Cluster | Volume] = [*one.clusters]
        billing += [each for each in one.billed if isinstance(each, Volume) and each.cost_per_hour]
        if not billing:
            return [ink.line(f"{one.name} has no clusters.", ink.MUTED)]
        billing.sort(key=lambda each: -each.cost_per_hour)
        name_width = min(_LONGEST_NAME, max(len(each.name) for each in billing))
        return [ink.clip(self._line(each, name_width), width) for each in billing]

    def _line(self, billed: Cluster | Volume, name_width: int) -> Line:
        if isinstance(billed, Cluster):
            status, what = states.status(billed.status), display.resources(billed)
        else:
            status, what = states.status(billed.status), f"{wording.size(billed)} volume"
        workspace = f"in {billed.workspace}" if self.app.list_filter.workspace else ""
        cells = [
            ink.fit(ink.line(billed.name, ink.BOLD), name_width),
            ink.fit(status, 13),
            ink.fit(ink.line(f"{display.money(billed.cost_per_hour)}/h"), 9, right=True),
            ink.line(" · ".join(filter(None, (what, workspace, display.infra(billed.infra))))),
        ]
        return ink.join(cells, "  ")
