"""The first tables, and the `default` namespace."""

import secrets
from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

revision = "0001"
down_revision = None

DIGEST = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
JSON = sa.JSON().with_variant(JSONB(), "postgresql")
TIME = sa.DateTime(timezone=True)


def _result_and_provenance() -> list[sa.Column[Any]]:
    return [
        sa.Column("result_text", sa.Text),
        sa.Column("result_binary", sa.LargeBinary),
        sa.Column("writer", sa.Text, nullable=False),
        sa.Column("labels", JSON, nullable=False),
        sa.Column("created_at", TIME, nullable=False),
    ]


def upgrade() -> None:
    namespaces = op.create_table(
        "namespaces",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("name", sa.Text, nullable=False, unique=True),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("epoch", sa.Text, nullable=False),
        sa.Column("generation", sa.BigInteger, nullable=False),
        sa.Column("sequence", sa.BigInteger, nullable=False),
        sa.Column("bumped_at_sequence", sa.BigInteger, nullable=False),
        sa.Column("epoch_started_at", TIME),
        sa.Column("last_change", sa.BigInteger, nullable=False, index=True),
    )
    change_counter = op.create_table(
        "change_counter",
        sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("value", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "leases",
        sa.Column("replica", sa.Text, primary_key=True),
        sa.Column("acknowledged", sa.BigInteger, nullable=False),
        sa.Column("expires_at", TIME, nullable=False),
    )
    op.create_table(
        "entries",
        sa.Column("namespace_id", sa.Integer, primary_key=True),
        sa.Column("sequence", sa.BigInteger, primary_key=True),
        sa.Column("generation", sa.BigInteger, nullable=False),
        sa.Column("digest", DIGEST, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("device", sa.Text),
        sa.Column("hlo", sa.Text),
        sa.Column("version", sa.Text),
        sa.Column("key_sequence", sa.BigInteger),
        *_result_and_provenance(),
        sa.Column("invalidated_at", TIME),
    )
    valid = sa.text("invalidated_at IS NULL")
    op.create_index(
        "ix_entries_digest",
        "entries",
        ["digest", "generation"],
        unique=True,
        postgresql_where=valid,
        sqlite_where=valid,
    )
    op.create_table(
        "conflicts",
        sa.Column("namespace_id", sa.Integer, primary_key=True),
        sa.Column("entry_sequence", sa.BigInteger, primary_key=True),
        sa.Column("position", sa.Integer, primary_key=True),
        *_result_and_provenance(),
    )
    op.create_table(
        "toolchain_keys",
        sa.Column("namespace_id", sa.Integer, primary_key=True),
        sa.Column("toolchain", sa.Text, primary_key=True),
        sa.Column("digest", DIGEST, primary_key=True),
        sa.Column("sequence", sa.BigInteger, nullable=False, index=True),
    )
    op.create_table(
        "devices",
        sa.Column("namespace_id", sa.Integer, primary_key=True),
        sa.Column("name", sa.Text, primary_key=True),
    )
    op.create_table(
        "invalidations",
        sa.Column("namespace_id", sa.Integer, primary_key=True),
        sa.Column("sequence", sa.BigInteger, primary_key=True),
        sa.Column("action", sa.Text, nullable=False),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("entries", sa.BigInteger),
        sa.Column("actor", sa.Text, nullable=False),
        sa.Column("reason", sa.Text),
        sa.Column("created_at", TIME, nullable=False),
    )
    op.create_table(
        "snapshots",
        sa.Column("namespace", sa.Text, primary_key=True),
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("epoch", sa.Text),
        sa.Column("sequence", sa.BigInteger, nullable=False),
        sa.Column("expires_at", TIME, nullable=False, index=True),
    )
    op.create_table(
        "claims",
        sa.Column("scope", sa.Text, primary_key=True),
        sa.Column("digest", DIGEST, primary_key=True),
        sa.Column("holder", sa.Text, nullable=False),
        sa.Column("expires_at", TIME, nullable=False, index=True),
    )
    op.create_table(
        "usage_reports",
        sa.Column("namespace", sa.Text, primary_key=True),
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("warm", sa.Boolean, nullable=False),
        sa.Column("hits_known", sa.Boolean, nullable=False),
        sa.Column("counts", JSON, nullable=False),
        sa.Column("reporter", sa.Text, nullable=False),
        sa.Column("labels", JSON, nullable=False),
        sa.Column("created_at", TIME, nullable=False, index=True),
    )
    op.execute(change_counter.insert().values(id=1, value=1))
    op.execute(
        namespaces.insert().values(
            name="default",
            version=22,
            epoch=secrets.token_hex(16),
            generation=1,
            sequence=0,
            bumped_at_sequence=0,
            last_change=1,
        )
    )
