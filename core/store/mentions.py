"""Whether work that has not ended still refers to something."""

from sqlalchemy import exists, func, or_, select

from core.store import tables
from core.store.records import Store


def is_mentioned(store: Store, reference: str) -> bool:
    """In any of the engine's own records, which hold the callers."""
    submissions, jobs = tables.submissions.c, tables.managed_jobs.c
    in_use = or_(
        submissions.id.in_(select(jobs.submission_id).where(~jobs.ended)),
        exists().where(func.instr(tables.pools.c.charter, submissions.id) > 0),
    )
    places = (
        (tables.clusters.c.placement, ~tables.clusters.c.ended),
        (tables.operations.c.arguments, ~tables.operations.c.ended),
        (tables.volumes.c.custody, ~tables.volumes.c.ended),
        (submissions.record, in_use),
        (tables.buckets.c.custody,),
        (tables.facts.c.value,),
    )
    return any(
        store.run(select(column).where(func.instr(column, reference) > 0, *open_rows).limit(1))
        for column, *open_rows in places
    )
