"""The facts of a volume."""

from skytui import display
from skytui.model.volume import Volume
from skytui.volume import wording
from tui.tabs.tab import TextTab
from tui.text import fmt, states
from tui.text.fmt import Line


class VolumeTab(TextTab):
    def draw(self, width: int) -> list[Line]:
        volume: Volume = self.row
        now, failure = self.app.clock(), volume.failure
        cost = f"{display.money(volume.cost(0, now))} so far, at {display.money(volume.cost_per_month)} a month"
        sharing = "any number of nodes and clusters" if volume.shared else "one node at a time"
        origin = "Registered" if volume.use_existing else "Created"
        facts: list[tuple[str, str | Line]] = [
            ("Status", states.status(volume.status)),
            ("Why", volume.reason),
            ("Error", str(failure or "")),
            ("Used by", "\n".join(self._uses(volume)) or "no cluster"),
            ("Last used", "" if volume.used_by else states.when(volume.last_used_at, now)),
            ("Infra", f"{volume.infra}, {volume.type}"),
            ("Size", wording.size(volume)),
            ("Mounts on", sharing if volume.provider_id else ""),
            ("Cost", f"{cost} (estimated)" if volume.periods else ""),
            ("Known as", volume.provider_id),
            (origin, f"{states.when(volume.created_at, now)}, by {volume.owner}"),
            ("Deleting", "only forgets it, since skytui did not create it" if volume.use_existing else ""),
            ("In a task", f"volumes: {{~/{volume.name}: {volume.name}}}"),
        ]
        return fmt.facts(facts, width)

    def _uses(self, volume: Volume) -> list[str]:
        return [
            f"{cluster.name} ({cluster.status}) at {path}"
            for cluster in (self.app.records.live_clusters() if volume.used_by else ())
            for path, mount in cluster.volumes.items()
            if mount.name == volume.name
        ]
