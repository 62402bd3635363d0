"""Copies a job's output to stdout: byte for byte, but sanitised on a terminal."""

import os
import select
import sys

from skytui import display
from skytui.client.calls import Client
from skytui.client.following import Position, output_of
from skytui.model.job import Job
from skytui.model.states import JobStatus
from skytui.sanitise import LiveOutput
from tui.commands.base import console
from tui.commands.base.detaching import detaching
from tui.commands.base.outages import OutageWatch
from tui.commands.base.status_line import StatusLine


class Stdout:
    def __init__(self) -> None:
        self._filter = LiveOutput() if sys.stdout.isatty() else None
        self.mid_line = False

    def write(self, data: bytes) -> None:
        _write_all(self._filter.feed(data).encode(sys.stdout.encoding, "replace") if self._filter else data)
        self.mid_line = not data.endswith(b"\n")

    def close(self) -> None:
        if self._filter:
            _write_all((self._filter.finish() + "\n" * self.mid_line).encode(sys.stdout.encoding, "replace"))


def _write_all(data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(sys.stdout.fileno(), rest) :]
        except BlockingIOError:  # Another program has made the shared pipe non-blocking.
            select.select([], [sys.stdout], [])


def show_output(
    client: Client,
    cluster: str,
    job_id: int | None,
    *,
    cluster_id: str | None = None,
    rank: int | None = None,
    tail: int = 0,
    follow: bool = True,
    how_to_resume: str = "",
    position: Position | None = None,
) -> Job:
    """Returns the job as it was when its output ended."""
    stdout = Stdout()

    def going_on() -> str:
        job = f"{cluster} {job_id or ''}".rstrip()
        return f"The job goes on.\n  Follow it:  skytui logs {job}\n  Cancel it:  skytui cancel {job}"

    def say(text: str) -> None:
        line.say("\n" * stdout.mid_line + text, "yellow")

    with detaching(lambda: how_to_resume or going_on()), StatusLine() as line, OutageWatch(client, say) as outages:
        chunks = output_of(
            client, cluster_id or cluster, job_id, rank=rank, tail=tail, follow=follow, position=position
        )
        try:
            for job, chunk in chunks:
                cluster, job_id = job.cluster, job.id
                line.clear()
                outages.heard_from(job)
                if chunk.data:
                    stdout.write(chunk.data)
                if job.status is JobStatus.PENDING and not stdout.mid_line:
                    line.waiting(f"job {job.id} pending", job.reason, job.submitted_at)
        finally:
            stdout.close()
    return job


def say_outcome(job: Job) -> None:
    took = job.duration(job.ended_at or 0) if job.ended_at else None
    text = f"Job {job.id} on {job.cluster}: {job.status}" + ("" if took is None else f" after {display.duration(took)}")
    console.say(f"{text}. {job.reason}".rstrip(), outcome_style(job.status))


def outcome_style(status: JobStatus) -> str:
    return "green" if status is JobStatus.SUCCEEDED else "red" if status.ended else ""
