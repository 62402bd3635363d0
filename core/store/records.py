"""Reads and writes facts, and clusters with their jobs, operations and events. The engine is the only writer."""

import re
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct
from sqlalchemy import Text, bindparam, func, or_, select, tuple_
from sqlalchemy.dialects.sqlite import insert

from core.agent.base.folder import write_file
from core.store import log_files, tables
from core.store.connection import Connection
from core.store.tables import encode, upsert
from skytui.home import Home
from skytui.model.cluster import Cluster, Event
from skytui.model.job import Job
from skytui.model.operation import Operation
from skytui.model.states import ClusterStatus, JobStatus

T = TypeVar("T")

_SAVE_CLUSTER = upsert(tables.clusters)
_SAVE_JOB = upsert(tables.jobs)
_UPDATE_OPERATION = tables.operations.update().where(tables.operations.c.id == bindparam("operation"))


class Store(Connection):
    """A cluster's placement and an operation's arguments belong to the engine, which names their types."""

    def __init__(self, path: Path, *, blank: bool = False) -> None:
        super().__init__(path, blank=blank)
        # The id is in a file too, since it is how this home's machines are known once the database is lost.
        identity = Home(path.parent).identity
        filed = log_files.read(identity, 0).decode(errors="replace").strip()
        if not (stored := self.fact("home_id")):
            self.set_fact("home_id", stored := filed if re.fullmatch("[0-9a-f]{12}", filed) else secrets.token_hex(6))
        self.home_id = stored
        if filed != stored and not blank:
            self.spool.rewrite(identity, lambda: write_file(str(identity), f"{stored}\n".encode()))

    def fact(self, name: str) -> str | None:
        rows = self.run(select(tables.facts.c.value).where(tables.facts.c.name == name))
        return rows[0][0] if rows else None

    def set_fact(self, name: str, value: str) -> None:
        self.run(upsert(tables.facts), name=name, value=value)

    def mentions(self, text: str) -> bool:
        """Return whether a fact, or a record that has not ended, contains the text."""
        for table in tables.metadata.tables.values():
            if table.info.get("has_callers", True):
                found = or_(*(func.instr(column, text) > 0 for column in table.c if isinstance(column.type, Text)))
                query = select(*table.primary_key).where(found).limit(1)
                if self.run(query.where(~table.c.ended) if "ended" in table.c else query):
                    return True
        return False

    def save_cluster(self, cluster: Cluster, placement: Struct) -> None:
        self.run(
            _SAVE_CLUSTER,
            id=cluster.id,
            name=cluster.name,
            ended=cluster.status is ClusterStatus.TERMINATED,
            created_at=cluster.created_at,
            record=encode(msgspec.structs.replace(cluster, timer=None, load=None)),
            placement=encode(placement),
        )

    def live_clusters(self, placement_type: type[T]) -> list[tuple[Cluster, T]]:
        table = tables.clusters.c
        query = select(table.record, table.placement).where(~table.ended).order_by(table.created_at)
        return self.pairs(query, Cluster, placement_type)

    def ended_clusters(self) -> list[Cluster]:
        table = tables.clusters.c
        return self.records(select(table.record).where(table.ended).order_by(table.created_at), Cluster)

    def ended_placements(self, placement_type: type[T]) -> list[T]:
        table = tables.clusters.c
        return self.records(select(table.placement).where(table.ended), placement_type)

    def latest_cluster(self, name_or_id: str) -> Cluster | None:
        table = tables.clusters.c
        query = select(table.record).where((table.name == name_or_id) | (table.id == name_or_id))
        return next(iter(self.records(query.order_by(table.created_at.desc()).limit(1), Cluster)), None)

    def add_event(self, event: Event) -> None:
        self.run(insert(tables.events), cluster_id=event.cluster_id, record=encode(event))

    def events(self, cluster_id: str) -> list[Event]:
        table = tables.events.c
        return self.records(select(table.record).where(table.cluster_id == cluster_id).order_by(table.id), Event)

    def save_job(self, job: Job) -> None:
        key = {"cluster_id": job.cluster_id, "id": job.id}
        self.run(_SAVE_JOB, **key, status=job.status.value, submitted_at=job.submitted_at, record=encode(job))

    def jobs(self, cluster_id: str, statuses: Sequence[JobStatus] = ()) -> list[Job]:
        table = tables.jobs.c
        query = select(table.record).where(table.cluster_id == cluster_id).order_by(table.id)
        return self.records(query.where(table.status.in_(statuses)) if statuses else query, Job)

    def jobs_of(self, cluster_ids: Sequence[str]) -> list[Job]:
        table = tables.jobs.c
        query = select(table.record).where(table.cluster_id.in_(cluster_ids)).order_by(table.cluster_id, table.id)
        places = {cluster_id: place for place, cluster_id in enumerate(cluster_ids)}
        return sorted(self.records(query, Job), key=lambda job: places[job.cluster_id])

    def job(self, cluster_id: str, job_id: int) -> Job | None:
        table = tables.jobs.c
        query = select(table.record).where(table.cluster_id == cluster_id, table.id == job_id)
        return next(iter(self.records(query, Job)), None) if job_id.bit_length() < 63 else None

    def last_job_id(self, cluster_id: str) -> int:
        table = tables.jobs.c
        return int(self.run(select(func.max(table.id)).where(table.cluster_id == cluster_id))[0][0] or 0)

    def open_jobs(self) -> list[Job]:
        table = tables.jobs.c
        statuses = [status for status in JobStatus if not status.ended]
        return self.records(select(table.record).where(table.status.in_(statuses)).order_by(table.id), Job)

    def jobs_before(self, job: Job | None, limit: int) -> list[Job]:
        """Return a page of all jobs, newest first."""
        table = tables.jobs.c
        order = (table.submitted_at, table.cluster_id, table.id)
        query = select(table.record).order_by(*(column.desc() for column in order)).limit(limit)
        if job:
            query = query.where(tuple_(*order) < (job.submitted_at, job.cluster_id, job.id))
        return self.records(query, Job)

    def add_operation(self, operation: Operation, arguments: Struct) -> None:
        self.run(
            insert(tables.operations),
            id=operation.id,
            cluster_id=operation.cluster_id,
            ended=operation.status.ended,
            created_at=operation.created_at,
            record=encode(operation),
            arguments=encode(arguments),
        )

    def update_operation(self, operation: Operation) -> None:
        self.run(_UPDATE_OPERATION, operation=operation.id, ended=operation.status.ended, record=encode(operation))

    def operation(self, operation_id: str) -> Operation | None:
        table = tables.operations.c
        return next(iter(self.records(select(table.record).where(table.id == operation_id), Operation)), None)

    def arguments(self, operation_id: str, arguments_type: type[T]) -> T | None:
        table = tables.operations.c
        return next(iter(self.records(select(table.arguments).where(table.id == operation_id), arguments_type)), None)

    def operations(self, cluster_id: str | None, limit: int) -> list[Operation]:
        table = tables.operations.c
        query = select(table.record).order_by(table.created_at.desc()).limit(limit)
        return self.records(query.where(table.cluster_id == cluster_id) if cluster_id else query, Operation)

    def open_operations(self, arguments_type: type[T]) -> list[tuple[Operation, T]]:
        table = tables.operations.c
        query = select(table.record, table.arguments).where(~table.ended).order_by(table.created_at)
        return self.pairs(query, Operation, arguments_type)
