"""The facts of a job's files, for the Overview tab."""

from skytui.model.job import Job
from tui.text import ink
from tui.text.ink import Line


def file_facts(job: Job | None) -> list[tuple[str, str | Line]]:
    if job is None:
        return []
    state = {None: "", False: ", clean", True: ", with uncommitted changes"}[job.git_dirty]
    changed = f"! job {job.files_changed_by} ran in place, and changed its files" if job.files_changed_by else ""
    return [
        ("Folder", job.folder or ""),
        ("Commit", f"{job.git_commit}{state}" if job.git_commit else ""),
        ("Digest", job.files_digest or ""),
        ("Files", ink.line(changed, ink.WARN)),
    ]
