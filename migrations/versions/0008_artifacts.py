"""Artifacts, their dependencies and their totals."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

revision = "0008"
down_revision = "0007"

_Bytewise = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
_Json = sa.JSON().with_variant(JSONB(), "postgresql")


def upgrade() -> None:
    op.add_column("namespaces", sa.Column("code_epoch", sa.Text, nullable=False, server_default=""))
    op.create_table(
        "artifacts",
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("id", _Bytewise, nullable=False, unique=True),
        sa.Column("namespace_id", sa.Integer, nullable=False),
        sa.Column("code_epoch", sa.Text),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("key", _Bytewise, nullable=False),
        sa.Column("variant", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("device", sa.Text, nullable=False),
        sa.Column("sha256", _Bytewise, nullable=False, index=True),
        sa.Column("blob", _Bytewise, nullable=False, index=True),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("build_seconds", sa.Float, nullable=False),
        sa.Column("digests", sa.Text, nullable=False),
        sa.Column("writer", sa.Text, nullable=False),
        sa.Column("labels", _Json, nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("used_at", sa.DateTime(timezone=True), nullable=False),
    )
    op.create_index(
        "ix_artifacts_key", "artifacts", ["key", "kind", "variant", "namespace_id", "code_epoch"], unique=True
    )
    op.create_index("ix_artifacts_use", "artifacts", ["code_epoch", "namespace_id", "used_at"])
    op.create_table(
        "artifact_dependencies",
        sa.Column("artifact_number", sa.BigInteger, primary_key=True),
        sa.Column("entry_sequence", sa.BigInteger, primary_key=True, index=True),
    )
    op.create_table(
        "artifact_totals",
        sa.Column("namespace_id", sa.Integer, primary_key=True),
        sa.Column("code_epoch", sa.Text, primary_key=True),
        sa.Column("artifacts", sa.BigInteger, nullable=False),
        sa.Column("bytes", sa.BigInteger, nullable=False),
    )
