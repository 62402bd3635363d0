"""A job's output. For a managed job: the launch log and then the output of one attempt."""

from collections.abc import Hashable, Sequence

from skytui.model.managed import ManagedJob
from tui.tabs.series_log import Entry, SeriesLogTab
from tui.text import ink, managed_wording, states
from tui.text.ink import Line


class JobLogTab(SeriesLogTab):
    def series(self) -> tuple[Hashable, Sequence[Entry]]:
        job = self.row
        if not isinstance(job, ManagedJob):
            return None, ()
        return job.id, [
            Entry(f"attempt {number} of {len(job.attempts)}", each.cluster_id, each.operation_id, each.job_id)
            for number, each in enumerate(job.attempts, 1)
        ]

    def _draw_steps(self, width: int) -> list[Line]:
        job, steps = self.row, super()._draw_steps(width)
        if not isinstance(job, ManagedJob):
            return steps
        if 0 <= self.position < len(job.attempts) - 1:
            ending = managed_wording.attempt_ending(self.position, job.attempts[self.position])
            return [*ink.wrap(ending, width, ink.WARN)[:2], *steps]
        reason = managed_wording.reason(job)
        # While an attempt is under way, its steps say what it waits for.
        if not reason or (job.attempts and not job.attempts[-1].outcome):
            return steps
        if self.job and reason == self.job.reason:
            return steps
        return [*ink.wrap(reason, width, lead=[*states.status(job.status), ink.span("  ")])[:2], *steps]
