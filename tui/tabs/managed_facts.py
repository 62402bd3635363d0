"""The facts of a managed job, for the Overview tab."""

from skytui import display
from skytui.model.managed import ManagedJob
from tui.launch.budget_field import write_budget
from tui.text import managed_wording, states
from tui.text.hints import aimed
from tui.text.ink import Line


def managed_facts(job: ManagedJob, now: float) -> list[tuple[str, str | Line]]:
    took, attempt = job.duration(now), job.attempts[-1] if job.attempts else None
    rate = f" so far, at {display.money(attempt.hourly)}/h" if attempt and attempt.hourly else ""
    return [
        ("Status", states.status(job.status)),
        ("Why", managed_wording.reason(job)),
        ("Exit code", "" if job.exit_code is None else str(job.exit_code)),
        ("Pipeline", managed_wording.stage(job.stages, job.stage) if len(job.stages) > 1 else ""),
        ("Cluster", ", ".join(filter(None, (attempt.cluster, attempt.infra))) if attempt else ""),
        ("Pool", job.pool or ""),
        ("Resources", job.resources),
        ("Recoveries", str(job.recoveries)),
        ("Duration", "" if took is None else display.duration(took)),
        ("Cost", f"{display.money(job.cost(now))}{rate} (all attempts, estimated)"),
        ("Budget", write_budget(job.budget)),
        ("Priority", str(job.priority or "")),
        ("Rank", f"{job.rank}, of {job.batch:,} jobs submitted together" if job.batch > 1 else ""),
        ("Outputs", job.output_folder or ""),
        ("Submitted", states.when(job.submitted_at, now) + (f", by {job.owner}" if job.owner else "")),
        ("Ended", states.when(job.ended_at, now)),
        ("Script", job.command),
        ("Logs", aimed(f"skytui jobs logs {job.id}")),
    ]
