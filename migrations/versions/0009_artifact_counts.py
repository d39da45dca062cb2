"""Adds the counts of artifacts to the statistics and to the records of jobs."""

import json

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"

FROM_JOBS = ("artifacts_reused", "artifacts_shared", "compile_saved_milliseconds")
FROM_REQUESTS = (
    "artifact_hits",
    "artifact_misses",
    "artifact_bytes_sent",
    "artifact_bytes_received",
    "artifact_evictions",
)
IN_RECORDS = (
    "artifacts_reused",
    "artifacts_built",
    "artifacts_shared",
    "artifact_bytes_downloaded",
    "artifact_bytes_uploaded",
    "compile_saved_seconds",
    "compile_seconds",
    "artifact_load_seconds",
)


def upgrade() -> None:
    for table, names in (("statistics", FROM_JOBS + FROM_REQUESTS), ("counted_ranks", FROM_JOBS)):
        for name in names:
            op.add_column(table, sa.Column(name, sa.BigInteger, nullable=False, server_default="0"))
    if op.get_bind().dialect.name == "postgresql":
        merged = "counts || CAST(CAST(:zeros AS text) AS jsonb)"
    else:
        merged = "json_patch(counts, :zeros)"
    zeros = json.dumps(dict.fromkeys(IN_RECORDS, 0))
    for table in ("jobs", "job_ranks"):
        op.execute(sa.text(f"UPDATE {table} SET counts = {merged}").bindparams(zeros=zeros))
