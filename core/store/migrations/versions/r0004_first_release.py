"""Creates the schema of 0.2.0, the first release."""

from alembic import op
from sqlalchemy import Boolean, Column, Float, ForeignKey, Integer, Text

revision = "0004"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "facts",
        Column("name", Text, primary_key=True),
        Column("value", Text, nullable=False),
    )
    op.create_table(
        "clusters",
        Column("id", Text, primary_key=True),
        Column("name", Text, nullable=False, index=True),
        Column("ended", Boolean, nullable=False, index=True),
        Column("created_at", Float, nullable=False),
        Column("record", Text, nullable=False),
        Column("placement", Text, nullable=False),
    )
    op.create_table(
        "jobs",
        Column("cluster_id", Text, ForeignKey("clusters.id"), primary_key=True),
        Column("id", Integer, primary_key=True),
        Column("status", Text, nullable=False, index=True),
        Column("submitted_at", Float, nullable=False, index=True),
        Column("record", Text, nullable=False),
    )
    op.create_table(
        "operations",
        Column("id", Text, primary_key=True),
        Column("cluster_id", Text, ForeignKey("clusters.id"), nullable=False, index=True),
        Column("ended", Boolean, nullable=False, index=True),
        Column("created_at", Float, nullable=False, index=True),
        Column("record", Text, nullable=False),
        Column("arguments", Text, nullable=False),
    )
    op.create_table(
        "events",
        Column("id", Integer, primary_key=True),
        Column("cluster_id", Text, ForeignKey("clusters.id"), nullable=False, index=True),
        Column("record", Text, nullable=False),
    )
    op.create_table(
        "volumes",
        Column("id", Text, primary_key=True),
        Column("ended", Boolean, nullable=False, index=True),
        Column("created_at", Float, nullable=False),
        Column("record", Text, nullable=False),
        Column("custody", Text, nullable=False),
    )
    op.create_table("submissions", Column("id", Text, primary_key=True), Column("record", Text, nullable=False))
    op.create_table(
        "managed_jobs",
        Column("id", Integer, primary_key=True),
        Column("submission_id", Text, ForeignKey("submissions.id"), nullable=False),
        Column("ended", Boolean, nullable=False, index=True),
        Column("record", Text, nullable=False),
    )
    op.create_table(
        "pools",
        Column("name", Text, primary_key=True),
        Column("record", Text, nullable=False),
        Column("charter", Text, nullable=False),
    )
    op.create_table(
        "buckets",
        Column("id", Text, primary_key=True),
        Column("record", Text, nullable=False),
        Column("custody", Text, nullable=False),
    )
