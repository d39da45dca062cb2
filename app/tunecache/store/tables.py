"""The tables, as the newest migration leaves them."""

from datetime import UTC, datetime

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Dialect,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    text,
)
from sqlalchemy.dialects.postgresql import JSONB


class UtcTime(TypeDecorator[datetime]):
    """SQLite keeps no time zone, so times go in as UTC and come out marked so."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value if value is None or value.tzinfo else value.replace(tzinfo=UTC)


_Digest = Text().with_variant(Text(collation="C"), "postgresql")
_Json = JSON().with_variant(JSONB(), "postgresql")
_NOT_INVALIDATED = text("invalidated_at IS NULL")

metadata = MetaData()

namespaces = Table(
    "namespaces",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", Text, nullable=False, unique=True),
    Column("version", Integer, nullable=False),
    Column("epoch", Text, nullable=False),
    # The change that made or last bumped the namespace, and so unique across namespaces.
    Column("generation", BigInteger, nullable=False),
    Column("sequence", BigInteger, nullable=False),
    Column("bumped_at_sequence", BigInteger, nullable=False),
    Column("epoch_started_at", UtcTime),
    Column("last_change", BigInteger, nullable=False, index=True),
)

# One row. Its lock puts the changes that replicas must learn of in commit order.
change_counter = Table(
    "change_counter",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("value", BigInteger, nullable=False),
)

leases = Table(
    "leases",
    metadata,
    Column("replica", Text, primary_key=True),
    Column("acknowledged", BigInteger, nullable=False),
    Column("expires_at", UtcTime, nullable=False),
)

# The two indexes share no column. A fresh generation is in no statistics, and Postgres would
# otherwise take it for empty and find a digest by walking the whole namespace.
entries = Table(
    "entries",
    metadata,
    Column("namespace_id", Integer, primary_key=True),
    Column("sequence", BigInteger, primary_key=True),
    Column("generation", BigInteger, nullable=False),
    Column("digest", _Digest, nullable=False),
    Column("kind", Text, nullable=False),
    Column("device", Text),
    Column("hlo", Text),
    Column("version", Text),
    Column("key_sequence", BigInteger),  # of the later write that supplied the key, if one did
    Column("result_text", Text),
    Column("result_binary", LargeBinary),
    Column("writer", Text, nullable=False),
    Column("labels", _Json, nullable=False),
    Column("created_at", UtcTime, nullable=False),
    Column("invalidated_at", UtcTime),  # not set by a bump, which touches no entry
    Index(
        "ix_entries_digest",
        "digest",
        "generation",
        unique=True,
        postgresql_where=_NOT_INVALIDATED,
        sqlite_where=_NOT_INVALIDATED,
    ),
)

conflicts = Table(
    "conflicts",
    metadata,
    Column("namespace_id", Integer, primary_key=True),
    Column("entry_sequence", BigInteger, primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("result_text", Text),
    Column("result_binary", LargeBinary),
    Column("writer", Text, nullable=False),
    Column("labels", _Json, nullable=False),
    Column("created_at", UtcTime, nullable=False),
)

# Which keys a toolchain uses. That stays true across bumps, so it is kept by digest.
toolchain_keys = Table(
    "toolchain_keys",
    metadata,
    Column("namespace_id", Integer, primary_key=True),
    Column("toolchain", Text, primary_key=True),
    Column("digest", _Digest, primary_key=True),
    Column("sequence", BigInteger, nullable=False, index=True),
)

devices = Table(
    "devices",
    metadata,
    Column("namespace_id", Integer, primary_key=True),
    Column("name", Text, primary_key=True),
)

# One row for each bump, invalidation and replacement.
invalidations = Table(
    "invalidations",
    metadata,
    Column("namespace_id", Integer, primary_key=True),
    Column("sequence", BigInteger, primary_key=True),
    Column("action", Text, nullable=False),
    Column("version", Integer, nullable=False),
    Column("entries", BigInteger),  # a bump does not count them
    Column("actor", Text, nullable=False),
    Column("reason", Text),
    Column("created_at", UtcTime, nullable=False),
)

# These three go by the namespace's name, since it need not exist yet.

snapshots = Table(
    "snapshots",
    metadata,
    Column("namespace", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("epoch", Text),
    Column("sequence", BigInteger, nullable=False),
    Column("expires_at", UtcTime, nullable=False, index=True),
)

claims = Table(
    "claims",
    metadata,
    Column("scope", Text, primary_key=True),
    Column("digest", _Digest, primary_key=True),
    Column("holder", Text, nullable=False),
    Column("expires_at", UtcTime, nullable=False, index=True),
)

usage_reports = Table(
    "usage_reports",
    metadata,
    Column("namespace", Text, primary_key=True),
    Column("id", Text, primary_key=True),
    Column("warm", Boolean, nullable=False),
    Column("hits_known", Boolean, nullable=False),
    Column("counts", _Json, nullable=False),
    Column("reporter", Text, nullable=False),
    Column("labels", _Json, nullable=False),
    Column("created_at", UtcTime, nullable=False, index=True),
)
