"""Each change of a cluster's state, newest first."""

from skytui.model.cluster import Event
from tui.tabs.tab import Fetched, TextTab
from tui.text import fmt, states
from tui.text.fmt import Line, span


class EventsTab(TextTab):
    def __init__(self) -> None:
        super().__init__()
        self._events: Fetched[list[Event]] = Fetched(self)

    def draw(self, width: int) -> list[Line]:
        app = self.app
        cluster = app.records.clusters.get(getattr(self.row, "cluster_id", None) or self.row.id)
        if cluster is None:
            return []
        client, version = app.client, (cluster.status_at, cluster.reason)
        events = self._events.want(cluster.id, version, lambda _: client.events(cluster.id))
        if events is None:
            return self._events.waiting(width)
        lines: list[Line] = []
        for event in reversed(events):
            lead = [span(f"{states.clock_time(event.time)}  ", fmt.MUTED)]
            lead += fmt.fit(states.status(event.status), 15)
            lines += fmt.wrap(event.reason, width, lead=lead)
            by = f" by {event.owner}" if event.owner and app.list_filter.user_context.named_users else ""
            cause = fmt.line(f"  {event.operation_id or 'noticed'}{by}", fmt.MUTED)
            if fmt.width_of(lines[-1] + cause) <= width:
                lines[-1] += cause
        return lines
