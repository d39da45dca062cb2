"""Records what each change matched and removed, so that it affects nothing else and can be undone."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

revision = "0004"
down_revision = "0003"

BYTEWISE = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
JSON = sa.JSON(none_as_null=True).with_variant(JSONB(none_as_null=True), "postgresql")


def upgrade() -> None:
    # Replicas that are still running lock `entries` before `invalidations`. The same order cannot deadlock.
    op.add_column("entries", sa.Column("removal_sequence", sa.BigInteger))
    op.add_column("entries", sa.Column("stamped", sa.Boolean, nullable=False, server_default=sa.false()))
    op.create_index(
        "ix_entries_removal",
        "entries",
        ["generation", "removal_sequence"],
        **_only("removal_sequence IS NOT NULL"),
    )

    # Existing rows get no filter, and so count as matching every entry.
    op.add_column("invalidations", sa.Column("ended_epoch", sa.Text))
    op.add_column("invalidations", sa.Column("entry_filter", JSON))
    for flag in ("undone", "purged"):
        op.add_column("invalidations", sa.Column(flag, sa.Boolean, nullable=False, server_default=sa.false()))
    op.create_index("ix_invalidations_ended_epoch", "invalidations", ["ended_epoch"])
    op.create_index(
        "ix_invalidations_unfiltered",
        "invalidations",
        ["namespace_id", "sequence"],
        **_only("entry_filter IS NULL"),
    )
    op.create_table(
        "invalidation_facets",
        sa.Column("namespace_id", sa.Integer, primary_key=True),
        sa.Column("facet", BYTEWISE, primary_key=True),
        sa.Column("sequence", sa.BigInteger, primary_key=True),
    )


def _only(condition: str) -> dict[str, Any]:
    return {"postgresql_where": sa.text(condition), "sqlite_where": sa.text(condition)}
