"""A managed job's attempts as a timeline: when each ran, where, how it ended and what it cost."""

import time

from skytui import display
from skytui.model.managed import Attempt, ManagedJob
from tui.tabs.tab import TextTab
from tui.text import ink, managed_wording, states
from tui.text.ink import Line, span

_LOOKS = {
    None: ("●", ink.BUSY),
    "succeeded": ("✓", ink.GOOD),
    "lost": ("↻", ink.WARN),
    "powered off": ("?", ink.WARN),
    "unseen": ("?", ink.WARN),
    "timer": ("□", ink.MUTED),
    "cancelled": ("□", ink.MUTED),
}
_FAILED = ("✗", ink.BAD)
_NARROWEST_BAR, _WIDEST_BAR = 8, 48


class AttemptsTab(TextTab):
    def draw(self, width: int) -> list[Line]:
        job, now = self.row, self.app.clock()
        if not isinstance(job, ManagedJob):
            return ink.wrap("A plain job runs once. A managed job has an attempt for each recovery.", width, ink.MUTED)
        if not job.attempts:
            return ink.wrap(f"It has had no attempt: {managed_wording.reason(job)}.", width, ink.MUTED)
        is_unknown = bool(self.app.records.doubt_about(job))
        rows = ink.columns(
            [_cells(number, each, now, is_unknown) for number, each in enumerate(job.attempts, 1)], width
        )
        used = max(map(ink.width_of, rows)) + 2
        room, begin, end = min(_WIDEST_BAR, width - used), job.attempts[0].started_at, job.ended_at or now
        lines = [ink.clip(_total(job, now, is_unknown), width)]
        for index, (attempt, row) in enumerate(zip(job.attempts, rows, strict=True)):
            if len(job.stages) > 1 and (not index or job.attempts[index - 1].stage != attempt.stage):
                lines.append(ink.line(managed_wording.stage(job.stages, attempt.stage), ink.HEADING))
            lines.append([*ink.fit(row, used), *_bar(attempt, begin, end, room)] if room >= _NARROWEST_BAR else row)
            reason = attempt.reason if attempt.outcome else job.reason
            lines += ink.wrap(reason, width, ink.MUTED, ink.line("   ")) if reason else []
        return lines


def _total(job: ManagedJob, now: float, is_unknown: bool) -> Line:
    facts = [
        display.counted(len(job.attempts), "attempt"),
        "" if is_unknown else display.duration(job.duration(now) or 0),
        f"{display.money(job.cost(now))} (estimated)",
    ]
    return ink.join([states.UNKNOWN if is_unknown else states.status(job.status), *map(ink.line, facts)], " · ")


def _cells(number: int, attempt: Attempt, now: float, is_unknown: bool) -> list[Line]:
    is_unknown = is_unknown and not attempt.outcome
    symbol, style = _LOOKS.get(attempt.outcome, _FAILED)
    form = "%H:%M:%S" if now - attempt.started_at < 86400 else "%m-%d %H:%M"
    return [
        ink.line(str(number), ink.BOLD),
        ink.line(time.strftime(form, time.localtime(attempt.started_at)), ink.MUTED),
        states.UNKNOWN
        if is_unknown
        else ink.line(f"{symbol} {attempt.outcome or ('running' if attempt.job_id else 'starting')}", style),
        ink.line(display.infra(attempt.infra)),
        ink.line("?" if is_unknown else display.duration((attempt.ended_at or now) - attempt.started_at)),
        states.cost(attempt.cost(now)),
    ]


def _bar(attempt: Attempt, begin: float, end: float, room: int) -> Line:
    scale = room / max(end - begin, 0.001)
    first = max(0, min(room - 1, round((attempt.started_at - begin) * scale)))
    last = min(room, max(first + 1, round(((attempt.ended_at or end) - begin) * scale)))
    style = _LOOKS.get(attempt.outcome, _FAILED)[1]
    return [span("·" * first, ink.MUTED), span("━" * (last - first), style), span("·" * (room - last), ink.MUTED)]
