"""Adds job records, tuning times, GPU models, misses by time and label, and when a token was last used."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

revision = "0005"
down_revision = "0004"

BYTEWISE = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
JSON = sa.JSON(none_as_null=True).with_variant(JSONB(none_as_null=True), "postgresql")
TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    # The tables are locked in the order in which replicas that are still running lock them.
    for table in ("entries", "conflicts"):
        op.add_column(table, sa.Column("tuning_seconds", sa.Float))
    op.add_column("statistics", _counter("timed_hits"))
    op.add_column("statistics", _counter("saved_milliseconds"))
    op.add_column("misses", _counter("tuning_milliseconds"))
    op.add_column("misses", sa.Column("stamped", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("usage_reports", sa.Column("bytes", sa.Integer))
    op.add_column("tokens", sa.Column("last_used_at", TIME))

    op.create_table(
        "device_models",
        sa.Column("namespace", BYTEWISE, primary_key=True),
        sa.Column("fingerprint", BYTEWISE, primary_key=True),
        sa.Column("model", sa.Text, nullable=False),
    )
    op.create_table(
        "miss_counts",
        sa.Column("namespace", BYTEWISE, primary_key=True),
        sa.Column("label", BYTEWISE, primary_key=True),
        sa.Column("seconds", sa.Integer, primary_key=True),
        sa.Column("start", sa.BigInteger, primary_key=True),
        sa.Column("digest", BYTEWISE, primary_key=True),
        sa.Column("times", sa.BigInteger, nullable=False),
        sa.Column("tuning_milliseconds", sa.BigInteger, nullable=False),
    )
    op.create_index("ix_miss_counts_age", "miss_counts", ["seconds", "start"])

    op.create_table(
        "jobs",
        sa.Column("id", BYTEWISE, primary_key=True),
        sa.Column("namespace", BYTEWISE, nullable=False),
        sa.Column("reporter", BYTEWISE, nullable=False),
        sa.Column("started_at", TIME, nullable=False, index=True),
        sa.Column("updated_at", TIME, nullable=False),
        sa.Column("ranks", sa.Integer, nullable=False),
        sa.Column("running_ranks", sa.Integer, nullable=False),
        sa.Column("exit_status", sa.Integer),
        sa.Column("description", JSON, nullable=False),
        sa.Column("counts", JSON, nullable=False),
        sa.Column("bytes", sa.BigInteger, nullable=False),
    )
    op.create_index("ix_jobs_reporter", "jobs", ["reporter", "namespace", "started_at"])
    op.create_table(
        "job_ranks",
        sa.Column("job_id", BYTEWISE, primary_key=True),
        sa.Column("id", BYTEWISE, primary_key=True),
        sa.Column("number", sa.BigInteger, nullable=False),
        sa.Column("started_at", TIME, nullable=False),
        sa.Column("updated_at", TIME, nullable=False),
        sa.Column("ended", sa.Boolean, nullable=False),
        sa.Column("exit_status", sa.Integer),
        sa.Column("description", JSON, nullable=False),
        sa.Column("counts", JSON, nullable=False),
        sa.Column("bytes", sa.BigInteger, nullable=False),
        sa.Column("misses", sa.BigInteger, nullable=False),
        sa.Column("kernels", sa.LargeBinary),
    )
    op.create_table(
        "job_facets",
        sa.Column("namespace", BYTEWISE, primary_key=True),
        sa.Column("facet", BYTEWISE, primary_key=True),
        sa.Column("started_at", TIME, primary_key=True),
        sa.Column("job_id", BYTEWISE, primary_key=True, index=True),
    )
    op.create_table(
        "job_totals",
        sa.Column("reporter", BYTEWISE, primary_key=True),
        sa.Column("namespace", BYTEWISE, primary_key=True),
        sa.Column("jobs", sa.BigInteger, nullable=False),
        sa.Column("bytes", sa.BigInteger, nullable=False),
    )


def _counter(name: str) -> sa.Column[int]:
    return sa.Column(name, sa.BigInteger, nullable=False, server_default="0")
