"""The files that are downloaded when a job ends."""

from enum import StrEnum

from msgspec import Struct


class OutputStatus(StrEnum):
    WAITING = "WAITING"  # The job has not ended, or the download has not.
    ARRIVED = "ARRIVED"
    NONE = "NONE"  # The job wrote none and need not have, or another attempt takes its place.
    MISSING = "MISSING"  # The job succeeded without writing one of them. The others have arrived.
    FAILED = "FAILED"  # They are still on the cluster, and the download is tried again.
    LOST = "LOST"  # They went with the cluster.

    @property
    def is_failure(self) -> bool:
        return self in (OutputStatus.MISSING, OutputStatus.FAILED, OutputStatus.LOST)


class Outputs(Struct, frozen=True, kw_only=True):
    paths: tuple[str, ...]  # As the user wrote them.
    folder: str  # Until it is `created`, this is only the preferred name.
    created: bool = False
    status: OutputStatus = OutputStatus.WAITING
    reason: str = ""
    absent: tuple[str, ...] = ()  # The paths for which the job wrote nothing.
    optional: tuple[str, ...] = ()  # The paths that another task of its pipeline has written, or may.
    managed_job: int | None = None  # The one of which its job is an attempt.
    since: float | None = None  # Files modified after this are from earlier attempts of the same managed job.
    deferred: bool = False  # The download waits until its managed job is known not to be tried again.
    unrecorded: bool = False  # An older version submitted the job, so its nodes do not know of its outputs.

    @property
    def place(self) -> str | None:
        """Return the folder that has the files, if any have arrived."""
        return self.folder if self.created else None

    def __str__(self) -> str:
        if self.status is OutputStatus.WAITING:
            return self.reason or f"{', '.join(self.paths)}, to be downloaded to {self.folder}"
        return "; ".join(filter(None, (self.place, self.reason))) or "none"
