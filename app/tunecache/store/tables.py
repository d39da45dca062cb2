"""The database tables, as of the newest migration."""

from datetime import UTC, datetime
from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Dialect,
    Float,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    false,
    text,
)
from sqlalchemy.dialects.postgresql import JSONB

from tunecache.core.statistics import ARTIFACT_COUNTS, OTHER_COUNTS, REASONS, SAVINGS, TIERS


class UtcTime(TypeDecorator[datetime]):
    """A timestamp column in UTC. SQLite stores no time zone, so values are converted in both directions."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value if value is None or value.tzinfo else value.replace(tzinfo=UTC)


_Bytewise = Text().with_variant(Text(collation="C"), "postgresql")
_Json = JSON(none_as_null=True).with_variant(JSONB(none_as_null=True), "postgresql")


def _partial_index(condition: str) -> dict[str, Any]:
    return {"postgresql_where": text(condition), "sqlite_where": text(condition)}


def _key_columns(*names: str) -> list[Column[Any]]:
    return [Column(name, _Bytewise, primary_key=True) for name in names]


metadata = MetaData()

namespaces = Table(
    "namespaces",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", Text, nullable=False, unique=True),
    Column("version", Integer, nullable=False),
    Column("epoch", Text, nullable=False),
    # The number of the change that created or last bumped the namespace. It is unique across namespaces.
    Column("generation", BigInteger, nullable=False),
    Column("sequence", BigInteger, nullable=False),
    Column("bumped_at_sequence", BigInteger, nullable=False),
    Column("epoch_started_at", UtcTime),
    Column("last_change", BigInteger, nullable=False, index=True),
    Column("code_epoch", Text, nullable=False, server_default=""),
)

# This table has one row. Its lock numbers, in commit order, the changes that replicas must apply.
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

# No index shares a column with the primary key. A new generation is missing from the planner's statistics, so
# Postgres would otherwise assume that it is empty, and scan the whole namespace to find a digest.
entries = Table(
    "entries",
    metadata,
    Column("namespace_id", Integer, primary_key=True),
    Column("sequence", BigInteger, primary_key=True),
    Column("generation", BigInteger, nullable=False),
    Column("digest", _Bytewise, nullable=False),
    Column("kind", Text, nullable=False),
    Column("device", Text),
    Column("hlo", Text),
    Column("version", Text),
    Column("key_sequence", BigInteger),  # This is set if a later write supplied the key.
    Column("result_text", Text),
    Column("result_binary", LargeBinary),
    Column("writer", Text, nullable=False),
    Column("labels", _Json, nullable=False),
    Column("created_at", UtcTime, nullable=False),
    Column("invalidated_at", UtcTime),  # A bump does not set this, because it updates no entry.
    # Each removal takes a sequence number of its own, so that it has a place among the changes.
    Column("removal_sequence", BigInteger),
    # This is true if the key had no version, and was given that of the namespace.
    Column("stamped", Boolean, nullable=False, server_default=false()),
    Column("tuning_seconds", Float),
    Index(
        "ix_entries_digest", "digest", "generation", unique=True, **_partial_index("invalidated_at IS NULL")
    ),
    Index("ix_entries_hlo", "hlo", postgresql_using="hash"),  # A B-tree cannot index long text.
    Index("ix_entries_key_sequence", "key_sequence", **_partial_index("key_sequence IS NOT NULL")),
    Index("ix_entries_invalidated_at", "invalidated_at", **_partial_index("invalidated_at IS NOT NULL")),
    Index("ix_entries_invalidated_digest", "digest", **_partial_index("invalidated_at IS NOT NULL")),
    Index(
        "ix_entries_removal",
        "generation",
        "removal_sequence",
        **_partial_index("removal_sequence IS NOT NULL"),
    ),
)

# Triggers on `entries` maintain the next two tables, which count the entries not marked as invalidated.

inventory = Table(
    "inventory",
    metadata,
    Column("generation", BigInteger, primary_key=True),
    *_key_columns("kind", "device", "version"),
    Column("entries", BigInteger, nullable=False),
)

# Records which blocks of 256 sequence numbers contain a given device, version, kind, writer or label. See
# queries/listing.py.
entry_blocks = Table(
    "entry_blocks",
    metadata,
    Column("generation", BigInteger, primary_key=True),
    *_key_columns("facet"),
    Column("block", BigInteger, primary_key=True),
    Column("entries", BigInteger, nullable=False),
    Column("first_at", UtcTime, nullable=False),
    Column("last_at", UtcTime, nullable=False),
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
    Column("tuning_seconds", Float),
)

# Records which keys a toolchain uses. That stays true across bumps, so the rows refer to digests.
toolchain_keys = Table(
    "toolchain_keys",
    metadata,
    Column("namespace_id", Integer, primary_key=True),
    Column("toolchain", Text, primary_key=True),
    Column("digest", _Bytewise, primary_key=True, index=True),
    Column("sequence", BigInteger, nullable=False, index=True),
)

# Lists every device for which a namespace has had entries. The triggers on `entries` maintain it too.
devices = Table(
    "devices",
    metadata,
    Column("namespace_id", Integer, primary_key=True),
    Column("name", Text, primary_key=True),
)

# One row for each change that ended an epoch. See queries/history.py.
invalidations = Table(
    "invalidations",
    metadata,
    Column("namespace_id", Integer, primary_key=True),
    Column("sequence", BigInteger, primary_key=True),
    Column("action", Text, nullable=False),
    Column("version", Integer, nullable=False),
    Column("entries", BigInteger),  # This is null for a bump, which does not count the entries.
    Column("actor", Text, nullable=False),
    Column("reason", Text),
    Column("created_at", UtcTime, nullable=False),
    Column("ended_epoch", Text, index=True),
    Column("entry_filter", _Json),
    Column("undone", Boolean, nullable=False, server_default=false()),
    Column("purged", Boolean, nullable=False, server_default=false()),
    Index(
        "ix_invalidations_unfiltered", "namespace_id", "sequence", **_partial_index("entry_filter IS NULL")
    ),
)

# Holds the outcome of each replacement that had an idempotency key. See service/entries/idempotency.py.
write_receipts = Table(
    "write_receipts",
    metadata,
    Column("namespace_id", Integer, primary_key=True),
    Column("idempotency_key", Text, primary_key=True),
    Column("request_hash", Text, nullable=False),
    Column("version", Integer, nullable=False),
    Column("epoch", Text, nullable=False),
    Column("outcomes", LargeBinary, nullable=False),
    Column("expires_at", UtcTime, nullable=False, index=True),
)

# Indexes the filters of `invalidations`. See core/facets.py.
invalidation_facets = Table(
    "invalidation_facets",
    metadata,
    Column("namespace_id", Integer, primary_key=True),
    *_key_columns("facet"),
    Column("sequence", BigInteger, primary_key=True),
)

# Holds each distinct hlo of a namespace's classic entries and links. The id is a hash of the namespace and
# the hlo.
kernels = Table(
    "kernels",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("hlo", Text, nullable=False),
    Column("classic_hlo", Text),  # This is set if `hlo` is a fingerprint.
)

signatures = Table(
    "signatures",
    metadata,
    Column("namespace_id", Integer, primary_key=True),
    Column("signature", BigInteger, primary_key=True),
    Column("size", BigInteger, primary_key=True),
    Column("kernel_id", BigInteger, primary_key=True, index=True),
)

links = Table(
    "links",
    metadata,
    Column("namespace_id", Integer, primary_key=True),
    *_key_columns("role", "name", "position", "model"),
    Column("kernel_id", BigInteger, primary_key=True, index=True),
)

# Records how far each namespace's entries have been indexed. Its row lock guards the three tables above.
indexed_up_to = Table(
    "signed_up_to",
    metadata,
    Column("namespace_id", Integer, primary_key=True, autoincrement=False),
    Column("sequence", BigInteger, nullable=False),
)

# See queries/artifacts.py.
artifacts = Table(
    "artifacts",
    metadata,
    # SQLite numbers the rows by itself only if the type is INTEGER.
    Column("number", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("id", _Bytewise, nullable=False, unique=True),  # This is random, so no restore can repeat one.
    Column("namespace_id", Integer, nullable=False),
    Column("code_epoch", Text),  # This is null once the artifact is marked as retired.
    Column("kind", Text, nullable=False),
    Column("key", _Bytewise, nullable=False),
    Column("variant", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("device", Text, nullable=False),
    Column("sha256", _Bytewise, nullable=False, index=True),
    Column("blob", _Bytewise, nullable=False, index=True),  # Artifacts with the same content share a blob.
    Column("size", BigInteger, nullable=False),
    Column("build_seconds", Float, nullable=False),
    # These are the digests of the dependencies, separated by spaces, so that a lookup reads one row.
    Column("digests", Text, nullable=False),
    Column("writer", Text, nullable=False),
    Column("labels", _Json, nullable=False),
    Column("created_at", UtcTime, nullable=False),
    Column("used_at", UtcTime, nullable=False),
    Index("ix_artifacts_key", "key", "kind", "variant", "namespace_id", "code_epoch", unique=True),
    Index("ix_artifacts_use", "code_epoch", "namespace_id", "used_at"),
)

# Each row names an entry of the artifact's namespace.
artifact_dependencies = Table(
    "artifact_dependencies",
    metadata,
    Column("artifact_number", BigInteger, primary_key=True),
    Column("entry_sequence", BigInteger, primary_key=True, index=True),
)

# Counts the artifacts of each code epoch. An ended one keeps its row until they are all marked as retired.
artifact_totals = Table(
    "artifact_totals",
    metadata,
    Column("namespace_id", Integer, primary_key=True),
    Column("code_epoch", Text, primary_key=True),
    Column("artifacts", BigInteger, nullable=False),
    Column("bytes", BigInteger, nullable=False),
)

# The remaining tables refer to a namespace by name, because it may not exist yet.

tokens = Table(
    "tokens",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", Text, nullable=False),
    Column("hash", Text, nullable=False, unique=True),
    Column("role", Text, nullable=False),
    Column("namespace", Text, nullable=False),
    Column("created_by", Text, nullable=False),
    Column("created_at", UtcTime, nullable=False),
    Column("expires_at", UtcTime),
    Column("revoked_at", UtcTime),
    Column("last_change", BigInteger, nullable=False, index=True),
    Column("last_used_at", UtcTime),
    Index("ix_tokens_name", "name", unique=True, **_partial_index("revoked_at IS NULL")),
)

# Holds the dashboard's sessions.
sign_ins = Table(
    "sign_ins",
    metadata,
    Column("hash", Text, primary_key=True),
    Column("token_id", Integer),  # This is null for the admin token, which is not stored.
    Column("expires_at", UtcTime, nullable=False, index=True),
)

audit = Table(
    "audit",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("created_at", UtcTime, nullable=False),
    Column("namespace", Text, nullable=False),
    Column("action", Text, nullable=False),
    Column("actor", Text, nullable=False),
    Column("reason", Text),
    Column("details", _Json, nullable=False),
    Index("ix_audit_namespace", "namespace", "id"),
)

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
    Column("digest", _Bytewise, primary_key=True),
    Column("holder", Text, nullable=False),
    Column("expires_at", UtcTime, nullable=False, index=True),
)

# Each row holds the counters for the `seconds` that follow the Unix time `start`, or for all time if both are
# 0. A row is either for one `value` of a `label`, or has no label and is for a kind, device and version.
statistics = Table(
    "statistics",
    metadata,
    *_key_columns("namespace"),
    Column("seconds", Integer, primary_key=True),
    *_key_columns("label"),
    Column("start", BigInteger, primary_key=True),
    *_key_columns("value", "kind", "device", "version"),
    *(Column(name, BigInteger, nullable=False) for name in (*TIERS, *REASONS, *OTHER_COUNTS)),
    *(Column(name, BigInteger, nullable=False, server_default="0") for name in (*SAVINGS, *ARTIFACT_COUNTS)),
    Index("ix_statistics_age", "seconds", "start"),
)

# Lists the devices, labels and other values that have their own rows in a day's statistics.
statistics_values = Table(
    "statistics_values",
    metadata,
    Column("day", BigInteger, primary_key=True),
    *_key_columns("scope", "value"),
)

# Records the last batch of counters that each process saved, so that a retried batch is counted once.
statistics_batches = Table(
    "statistics_batches",
    metadata,
    Column("replica", Text, primary_key=True),
    Column("number", BigInteger, nullable=False),
    Column("saved_at", UtcTime, nullable=False),
)

request_totals = Table(
    "request_totals",
    metadata,
    *_key_columns("route"),
    Column("status", Integer, primary_key=True),
    Column("up_to_microseconds", BigInteger, primary_key=True),
    Column("requests", BigInteger, nullable=False),
    Column("microseconds", BigInteger, nullable=False),
)

misses = Table(
    "misses",
    metadata,
    *_key_columns("namespace", "digest"),
    Column("kind", Text),
    Column("device", Text),
    Column("hlo", Text),
    Column("version", Text),
    Column("reason", Text, nullable=False),
    Column("nearest", _Json),
    Column("times", BigInteger, nullable=False),
    Column("first_at", UtcTime, nullable=False),
    Column("last_at", UtcTime, nullable=False),
    Column("tuning_milliseconds", BigInteger, nullable=False, server_default="0"),
    # This is true if the key only ever missed without a version, and was given that of the namespace.
    Column("stamped", Boolean, nullable=False, server_default=false()),
)

# Counts each key's misses in the `seconds` that follow the Unix time `start`. The label is NAME=VALUE, or is
# empty for the misses of all traffic.
miss_counts = Table(
    "miss_counts",
    metadata,
    *_key_columns("namespace", "label"),
    Column("seconds", Integer, primary_key=True),
    Column("start", BigInteger, primary_key=True),
    *_key_columns("digest"),
    Column("times", BigInteger, nullable=False),
    Column("tuning_milliseconds", BigInteger, nullable=False),
    Index("ix_miss_counts_age", "seconds", "start"),
)

# Holds the GPU model that a writer has reported for each of XLA's devices.
device_models = Table(
    "device_models",
    metadata,
    *_key_columns("namespace", "fingerprint"),
    Column("model", Text, nullable=False),
)

# A job sums up its ranks, so that a list of jobs never reads them.
jobs = Table(
    "jobs",
    metadata,
    *_key_columns("id"),
    Column("namespace", _Bytewise, nullable=False),
    Column("reporter", _Bytewise, nullable=False),
    Column("started_at", UtcTime, nullable=False, index=True),
    Column("updated_at", UtcTime, nullable=False),
    Column("ranks", Integer, nullable=False),
    Column("running_ranks", Integer, nullable=False),
    Column("exit_status", Integer),
    Column("description", _Json, nullable=False),
    Column("counts", _Json, nullable=False),
    Column("bytes", BigInteger, nullable=False),
    Index("ix_jobs_reporter", "reporter", "namespace", "started_at"),
)

# One row for each agent of a job.
job_ranks = Table(
    "job_ranks",
    metadata,
    *_key_columns("job_id", "id"),
    Column("number", BigInteger, nullable=False),  # This is the number of the rank's last report.
    Column("started_at", UtcTime, nullable=False),
    Column("updated_at", UtcTime, nullable=False),
    Column("ended", Boolean, nullable=False),
    Column("exit_status", Integer),
    Column("description", _Json, nullable=False),
    Column("counts", _Json, nullable=False),
    Column("bytes", BigInteger, nullable=False),
    Column("misses", BigInteger, nullable=False),
    Column("kernels", LargeBinary),  # This is compressed JSON. A row for each kernel would be far larger.
)

# Holds the totals of each rank that the statistics include. A row stays if the job's record is deleted or
# refused, so that the rank's next report is not counted in full again.
counted_ranks = Table(
    "counted_ranks",
    metadata,
    *_key_columns("job_id", "rank_id"),
    Column("reporter", _Bytewise, nullable=False),
    Column("updated_at", UtcTime, nullable=False),
    Column("hits", BigInteger, nullable=False),
    Column("misses", BigInteger, nullable=False),
    Column("timed_hits", BigInteger, nullable=False),
    Column("saved_milliseconds", BigInteger, nullable=False),
    Column("artifacts_reused", BigInteger, nullable=False, server_default="0"),
    Column("artifacts_shared", BigInteger, nullable=False, server_default="0"),
    Column("compile_saved_milliseconds", BigInteger, nullable=False, server_default="0"),
    Index("ix_counted_ranks_reporter", "reporter", "updated_at"),
)

# Indexes the jobs by their labels, devices and status. See service/jobs/facets.py.
job_facets = Table(
    "job_facets",
    metadata,
    *_key_columns("namespace", "facet"),
    Column("started_at", UtcTime, primary_key=True),
    Column("job_id", _Bytewise, primary_key=True, index=True),
)

# Holds the number and size of each token's jobs. A row's lock guards those jobs.
job_totals = Table(
    "job_totals",
    metadata,
    *_key_columns("reporter", "namespace"),
    Column("jobs", BigInteger, nullable=False),
    Column("bytes", BigInteger, nullable=False),
)
